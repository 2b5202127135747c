"""Forecasts of activity per area, place, category or topic."""
