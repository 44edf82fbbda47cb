"""The deformable conditional random field over a cell's patch and the eight around it (equations 1 to 3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cytoray.methods.backbones import standardised
from cytoray.methods.cells.network import Architecture, CellNet
from cytoray.methods.slide_profile.recipe import CRFSettings

CONTEXT = 2
"""Patches across the image that it sees. Neighbouring patches overlap by half."""
_PLACES = [(0.0, 0.0), *((x / 2, y / 2) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y)]
_FURTHEST = 0.25  # Of an offset, in patches.
_PAIR_GAIN = 10  # Adam moves every weight by about its rate, and these must reach the size of logits.


class DeformableCRF(CellNet):
    """A classifier of the middle patch. With all pair weights at 0, as they start, it is the one that it copies."""

    places: Tensor

    def __init__(self, architecture: Architecture, settings: CRFSettings) -> None:
        super().__init__(architecture)
        self.settings, (self.width,) = settings, (encoder.width for encoder in self)
        self.offsets = nn.Linear(self.width, 2)
        self.pair_weights = nn.Parameter(torch.zeros(len(_PLACES), len(_PLACES)))
        for weight in self.offsets.parameters():
            nn.init.zeros_(weight)
        self.register_buffer("places", torch.tensor(_PLACES), persistent=False)

    def features(self, images: Tensor) -> Tensor:
        """Y and δp of each patch, side by side. The neighbours are pooled from one map of the whole context."""
        (encoder,), rim = self, images.shape[2] // (2 * CONTEXT)
        whole = encoder.body.forward_features(standardised(images, encoder.body))
        window = whole.shape[2] // CONTEXT | 1
        pooled = functional.avg_pool2d(whole, window, 1, window // 2, count_include_pad=False).float()

        def patches(places: Tensor) -> Tensor:
            grid = places[:, None] * 2 / CONTEXT
            taken = functional.grid_sample(pooled, grid, padding_mode="border", align_corners=False)[:, :, 0]
            rows = taken.transpose(1, 2).reshape(-1, pooled.shape[1], 1, 1)
            return encoder.body.forward_head(rows, pre_logits=True).view(-1, len(_PLACES) - 1, self.width)

        usual = self.places[1:].expand(images.shape[0], -1, -1)
        offsets = _FURTHEST * self.offsets(patches(usual) / self.width**0.5).float().tanh()
        middle = functional.pad(encoder(images[..., rim:-rim, rim:-rim]), (0, 2))
        return torch.cat([middle[:, None], torch.cat([patches(usual + offsets), offsets], 2)], 1).flatten(1)

    def logits(self, features: Tensor) -> Tensor:
        patches, offsets = features.unflatten(-1, (len(_PLACES), -1)).split([self.width, 2], -1)
        weights = _PAIR_GAIN * (self.pair_weights + self.pair_weights.T) / 2
        pairs = pair_potentials(patches.float(), offsets.float(), weights, self.settings.sigma)
        return mean_field(self.head(patches).float(), pairs, self.settings.rounds)[..., 0, :]


def pair_potentials(features: Tensor, offsets: Tensor, weights: Tensor, sigma: float) -> Tensor:
    """Equation 3 for patches of one label: (..., n, n), from Y (..., n, width), δp (..., n, 2) and w (n, n)."""
    unit, moved = functional.normalize(features, dim=-1), offsets.square().sum(-1)
    closeness = (-(moved[..., None] + moved[..., None, :]) / (2 * sigma**2)).exp()
    return weights * closeness * (1 - unit @ unit.mT) * (1 - torch.eye(weights.shape[0], device=weights.device))


def mean_field(logits: Tensor, pairs: Tensor, rounds: int) -> Tensor:
    """Logits (..., n, classes) of each patch's marginal under equations 1 and 2. The unary cost is minus `logits`."""
    marginals = logits
    for _ in range(rounds):
        marginals = logits - pairs @ marginals.softmax(-1)
    return marginals
