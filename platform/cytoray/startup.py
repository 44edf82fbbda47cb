"""A quicker start for the processes that are ours."""

import gc


def collect_rarely() -> None:
    """PyTorch, Ray and MLflow import a million objects, and the garbage collector would go over them many times."""
    gc.set_threshold(100_000, 20, 20)
