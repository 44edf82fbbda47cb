"""Talking to the other workers. With one worker, each of these does nothing."""

from typing import Any

from torch import Tensor, distributed


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def summed(tensor: Tensor) -> Tensor:
    if world_size() > 1:
        tensor = tensor.clone()
        distributed.all_reduce(tensor)
    return tensor


def gathered[T](value: T) -> list[T]:
    """Every worker's value, by rank."""
    values: list[Any] = [value] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(values, value)
    return values
