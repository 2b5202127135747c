"""SSTP, the social and spatio-temporal neural model. Only `settings` and `graphs` import without PyTorch."""
