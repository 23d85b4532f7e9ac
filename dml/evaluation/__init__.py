"""Metrics and protocols, on NumPy arrays."""
