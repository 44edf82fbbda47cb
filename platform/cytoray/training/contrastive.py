"""What makes several workers train one contrastive batch: its loss, and batch norm over all of it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cytoray.training import collectives


def nt_xent(views: Tensor, temperature: float, total: int | None = None) -> Tensor:
    """SimCLR's equation 1, averaged over this worker's views. `views` is (samples, copies, 2, width).

    A view's positive is the other of its pair, and all else is a negative, also its sample's other copies. With
    `total`, the number of samples on all workers, theirs are too, and receive their gradient.
    """
    with torch.autocast(views.device.type, enabled=False):
        own = functional.normalize(views.float(), dim=-1)
        everyone = own if total is None else collectives.interleaved(own, total)
        numbers = torch.arange(everyone.shape[:-1].numel(), device=views.device)
        rows = numbers.view(len(everyone), -1)
        rows = (rows if total is None else rows[collectives.rank() :: collectives.world_size()]).flatten()
        logits = own.flatten(0, 2) @ everyone.flatten(0, 2).T / temperature
        return functional.cross_entropy(logits.masked_fill(rows[:, None] == numbers, -torch.inf), rows ^ 1)


class SharedBatchNorm(TorchFunctionMode):
    """Within it, batch norm uses the statistics of all workers. PyTorch's SyncBatchNorm runs only on GPUs."""

    def __torch_function__(self, func: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is functional.batch_norm else func)(*args, **(kwargs or {}))


def _batch_norm(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    if not training:
        return functional.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    variance, mean = (each.double() for each in torch.var_mean(input.float(), [0, *range(2, input.ndim)], correction=0))
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (input.numel() // input.shape[1])
    count, first, second = collectives.summed_with_gradient(moments)
    mean = first / count
    variance = second / count - mean**2
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().float(), momentum)
        running_var.lerp_((variance * count / (count - 1)).detach().float(), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    shape = (-1, *[1] * (input.ndim - 2))
    return torch.addcmul(shift.float().view(shape), input, scale.float().view(shape)).to(input.dtype)
