"""Execution of partitioned work on local threads or on a Dask cluster."""
