"""CCFS: a doubtful cell also learns the class of the typical cells that it most resembles (section 3.4)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class FeatureCentres(nn.Module):
    """One centre per class and per individual or cluster. Row 2 · (class − 1) + cluster; class 0 is background."""

    centres: Tensor
    updates: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(2 * classes, width))
        self.register_buffer("updates", torch.zeros(2 * classes))

    def tally(self, features: Tensor, labels: Tensor, clusters: Tensor, typical: Tensor) -> Tensor:
        """Per centre, the sum of its typical cells' features and then their number: (centres, width + 1)."""
        rows = (2 * (labels - 1) + clusters).clamp(min=0).flatten()
        counted = functional.pad(features.detach().float(), (0, 1), value=1) * typical[..., None]
        return counted.new_zeros(len(self.centres), counted.shape[-1]).index_add(0, rows, counted.flatten(0, -2))

    def update(self, tally: Tensor, momentum: float) -> None:
        """Equation 8 as its text reads: F ← m·F + (1 − m)·mean, m = min(τ, e / (e + 1)), e counting F's updates."""
        sums, counts = tally[:, :-1], tally[:, -1]
        kept = torch.where(counts > 0, (self.updates / (self.updates + 1)).clamp(max=momentum), 1)
        self.centres.lerp_(sums / counts.clamp(min=1)[:, None], 1 - kept[:, None])
        self.updates += counts > 0

    def correct(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 9: the class of the most cosine-similar centre, and whether the cell may be judged by it.

        It may not while its own class has no centre, or every rare class would be corrected away.
        """
        with torch.autocast(features.device.type, enabled=False):
            similarity = features.detach().float() @ functional.normalize(self.centres, dim=1).T
        started = self.updates > 0
        nearest = similarity.masked_fill(~started, -torch.inf).argmax(-1) // 2 + 1
        return nearest, started.view(-1, 2).any(1)[(labels - 1).clamp(min=0)]
