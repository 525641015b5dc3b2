"""Numba kernels for the steps that torch is slow at on a CPU. Each equals the torch function that it replaces."""
