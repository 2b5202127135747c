"""Conversion of events to series and graphs, and of series to matrices."""
