"""Seed the global generators that need no torch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def seed_host_generators(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators within the block, and restore their states afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
