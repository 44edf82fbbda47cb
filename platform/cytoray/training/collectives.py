"""Talking to the other workers. With one worker, each of these does nothing."""

from typing import Any

from torch import Tensor, autograd, distributed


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


def summed_with_gradient(tensor: Tensor) -> Tensor:
    """Every worker's loss depends on the sum, so each part's gradient is the sum of theirs."""
    return _Sum.apply(tensor) if world_size() > 1 else tensor


def interleaved(rows: Tensor, total: int) -> Tensor:
    """All workers' rows, dealt back as the loop deals out a batch, with their gradient. Shares may be unequal."""
    everyone = rows.new_zeros(total, *rows.shape[1:])
    everyone[rank() :: world_size()] = rows
    return summed_with_gradient(everyone)


class _Sum(autograd.Function):
    @staticmethod
    def forward(_context: Any, tensor: Tensor) -> Tensor:
        return summed(tensor)

    @staticmethod
    def backward(_context: Any, *gradients: Tensor) -> Tensor:
        return summed(gradients[0].contiguous())
