"""Cross-entropy at each level of a hierarchy, and LCC-Net's ways to add the levels up."""

import torch
from torch import Tensor, nn


def level_loss(logits: Tensor, targets: Tensor, members: Tensor) -> Tensor:
    """Per cell. `targets` is (cells, outputs), and `members` (outputs, names) says which add up to which name."""
    grouped = (logits.float().log_softmax(1)[..., None] + members.log()).logsumexp(1)
    return -((targets[..., None] * members).sum(1) * grouped).sum(1)


class LevelWeights(nn.Module):
    """WSGL, equations 3 to 7. σ learns from equation 3, and the network from the scaled and smoothed weights."""

    weights: Tensor
    steps: Tensor

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.log_sigma = nn.Parameter(torch.zeros(levels))
        self.register_buffer("weights", torch.ones(levels))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted losses, and a term of value 0 that carries σ's gradient."""
        uncertainty = (losses.detach() * (-2 * self.log_sigma).exp() + self.log_sigma).sum()
        return losses * self.weights, uncertainty - uncertainty.detach()

    @torch.no_grad()
    def update(self) -> None:
        self.steps += 1
        self.weights.lerp_(len(self.weights) * (-2 * self.log_sigma).softmax(0), 1 / (self.steps + 1))
