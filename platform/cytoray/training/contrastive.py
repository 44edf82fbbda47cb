"""What makes several workers train one contrastive batch: its loss, and batch norm over all of it."""

import contextlib
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cytoray.training import collectives
from cytoray.training.feed import Batch, Feed, split_batch

_VALIDATION_BATCHES = 8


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


def info_nce(anchors: Tensor, positives: Tensor, temperature: float, total: int | None = None) -> Tensor:
    """LCC-Net's equation 1, averaged over each anchor's positives. The shapes are (cells, width) and (cells, 5, width).

    The negatives are the positives of all other cells, on all workers if `total` says how many those are.
    """
    with torch.autocast(anchors.device.type, enabled=False):
        anchors, positives = (functional.normalize(each.float(), dim=-1) for each in (anchors, positives))
        everyone = positives if total is None else collectives.interleaved(positives, total)
        cells = torch.arange(len(everyone), device=anchors.device)
        own = cells if total is None else cells[collectives.rank() :: collectives.world_size()]
        logits = torch.einsum("aw,cpw->acp", anchors, everyone) / temperature
        negatives = logits.masked_fill((own[:, None] == cells)[..., None], -1e9).flatten(1).logsumexp(1, keepdim=True)
        return functional.softplus(negatives - (anchors[:, None] * positives).sum(2) / temperature).mean()


def mean_loss(
    feed: Feed, size: int, augment: Callable[[Batch], Batch], loss: Callable[[Batch], Tensor]
) -> dict[str, float]:
    """A validation without labels: the loss on a few batches, with each worker's own negatives."""
    total = torch.zeros(2, device=feed.device)
    batches = (batch for chunk in feed.chunks("val") for batch in split_batch(chunk, size))
    with torch.random.fork_rng([feed.device] if feed.device.type == "cuda" else []):
        torch.manual_seed(0)
        for batch in islice(batches, _VALIDATION_BATCHES):
            with torch.autocast(feed.device.type, enabled=False):
                views = augment(batch)
            total += len(batch["pixels"]) * torch.stack([value := loss(views), torch.ones_like(value)])
    weighted, count = collectives.summed(total).tolist()
    return {"loss": weighted / count, "score": -weighted / count}


class SharedBatchNorm(TorchFunctionMode):
    """Within it, batch norm uses the statistics of all workers. PyTorch's SyncBatchNorm runs only on GPUs."""

    @classmethod
    def if_needed(cls) -> contextlib.AbstractContextManager[Any]:
        return cls() if collectives.world_size() > 1 else contextlib.nullcontext()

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
