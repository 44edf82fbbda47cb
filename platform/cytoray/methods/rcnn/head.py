"""The head that classifies a region and refines its box."""

from typing import NamedTuple

from torch import Tensor, nn

BOX_WEIGHTS = (10.0, 5.0)


class HeadOutput(NamedTuple):
    logits: Tensor
    """(batch, regions, 1 + classes), background first."""
    offsets: Tensor
    features: Tensor


class BoxHead(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.classify = nn.Linear(width, 1 + classes)
        self.regress = nn.Linear(width, 4)
        nn.init.normal_(self.regress.weight, std=0.001)
        nn.init.zeros_(self.regress.bias)

    def forward(self, pooled: Tensor) -> HeadOutput:
        features = self.trunk(pooled)
        return HeadOutput(self.classify(features).float(), self.regress(features).float(), features)
