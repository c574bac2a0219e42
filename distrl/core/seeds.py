"""Random generators that depend on what a job is, never on when or where it runs."""

import hashlib

import numpy as np


def generator(seed: int, *identity: str | int) -> np.random.Generator:
    digest = hashlib.sha256(repr((int(seed), *identity)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16], "big"))


def draw_seed(rng: np.random.Generator) -> int:
    """An integer seed for a library that does not take a generator."""
    return int(rng.integers(2**31))
