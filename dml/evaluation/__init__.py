"""Metrics on NumPy arrays, and the protocols that measure embeddings on sets of identities."""
