"""Offline evaluation of models and stay detectors on held-out or labelled data."""
