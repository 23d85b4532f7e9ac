"""Independent streams of random numbers from one seed."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """The same numbers for the same arguments, and unrelated ones for any others."""
    key = zlib.crc32(purpose.encode()), index
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
