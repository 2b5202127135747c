"""Lead-lag links between series, sequential rules over events, peaks and surges."""
