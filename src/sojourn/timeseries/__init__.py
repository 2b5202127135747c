"""Forecasts and associations, above the shared `activity` package."""
