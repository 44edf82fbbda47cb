"""CBCD: tiles with rare classes are shown more often (section 3.2)."""

import torch
from torch import Tensor

_SMALL = 1e-4
_LEAST, _MOST = 0.2, 0.8


def copy_probability(counts: Tensor, totals: Tensor) -> Tensor:
    """Equations 2 to 7: P, (tiles,), from the cells per class on each tile, (tiles, classes), and in all, (classes,).

    Classes stand in order of severity, and the more severe wins a tie for a tile's label.
    """
    counts, totals = counts.double(), totals.double()
    rarity = torch.where(totals > 0, totals.sum() / totals, 0)
    attributes = (rarity * counts / (_SMALL + counts.sum(1, keepdim=True))).softmax(1)
    label = counts.shape[1] - 1 - counts.flip(1).argmax(1, keepdim=True)
    probability = attributes.gather(1, label)[:, 0].clamp(_LEAST, _MOST)
    return torch.where(counts.sum(1) > 0, probability, _LEAST)


def draw_showings(probability: Tensor, generator: torch.Generator) -> Tensor:
    """One showing, and one more for as long as a coin comes up: 1 / (1 − P) on average."""
    luck = 1 - torch.rand(probability.shape, generator=generator, dtype=torch.double)
    return 1 + (luck.log() / probability.log()).long()
