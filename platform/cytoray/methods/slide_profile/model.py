"""The registered model: from tiles to the nuclei in their cores, and the class of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cytoray.data.tiling import Tiling
from cytoray.evaluation.classification import Taxonomy
from cytoray.methods.backbones import as_images, for_inference
from cytoray.methods.cells import network as cells
from cytoray.methods.cells.network import Architecture, CellNet
from cytoray.methods.cells.recipe import PredictSettings
from cytoray.methods.kind import Graph, Outputs, Predictor
from cytoray.methods.slide_profile import segmenting
from cytoray.methods.slide_profile.crf import CONTEXT, DeformableCRF
from cytoray.methods.slide_profile.nuclei import area_rule, find_nuclei, patches
from cytoray.methods.slide_profile.recipe import STRIDE, CRFSettings, Thresholds, UNetSettings
from cytoray.methods.slide_profile.unet import UNet
from cytoray.recipes import restore
from cytoray.training.feed import Batch
from cytoray.training.stages import Weights, under

CLASSIFIER, CRF = "classifier.", "crf."
_SEAM = 8  # Pixels past its core in which a tile reports nuclei too, so that none falls between two tiles.
_PIXELS_AT_ONCE = {"cpu": 2**18, "cuda": 2**24}


@dataclass(frozen=True)
class Network:
    unet: UNetSettings
    architecture: Architecture
    crf: CRFSettings | None
    taxonomy: Taxonomy
    predict: PredictSettings
    thresholds: Thresholds
    mpp: float
    patch: int
    tiling: Tiling

    @property
    def rim(self) -> int:
        """Of a tile's margin, what only the CRF needs to see."""
        return self.tiling.overlap // 2 - _seen_margin(self.mpp)


def margin_for(patch: int, mpp: float) -> int:
    return max(patch * CONTEXT // 2 + _SEAM + 1, _seen_margin(mpp))


def _seen_margin(mpp: float) -> int:
    """What the U-Net sees around a core: the largest nucleus, and then some."""
    return STRIDE // 2 * int(np.ceil(19 / mpp / (STRIDE // 2)))


def load_unet(settings: UNetSettings, weights: Weights, device: torch.device) -> nn.Module:
    return for_inference(UNet(settings), under(segmenting.PREFIX, weights), device)


class Profiler:
    def __init__(self, network: Network, weights: Weights, device: torch.device) -> None:
        self.network, self.unet = network, load_unet(network.unet, weights, device)
        calibration = weights["calibration.factor"].to(device), weights["calibration.offsets"].to(device)
        classifier = for_inference(CellNet(network.architecture), under(CLASSIFIER, weights), device)
        self.classify, self.in_context = cells.predictor(classifier, network.predict.views, calibration), None
        if network.crf:
            crf = for_inference(DeformableCRF(network.architecture, network.crf), under(CRF, weights), device)
            self.in_context = cells.predictor(crf, 1, calibration)
        self.abnormal = torch.from_numpy(network.taxonomy.levels["binary"][:, 1] > 0).to(device)

    def segment(self, pixels: Tensor) -> Tensor:
        return self.unet(as_images(pixels)).float().softmax(1)

    def survey(self, pixels: Tensor) -> Batch:
        (height, width), rim = pixels.shape[1:3], self.network.rim
        return {
            "pixels": pixels,
            "nucleus": self.segment(pixels[:, rim : height - rim, rim : width - rim])[:, 2].half(),
        }

    def decide(self, batch: Batch) -> Outputs:
        """The number of nuclei on each tile, and then their boxes, probabilities, areas and variants."""
        network, pixels = self.network, batch["pixels"]
        found = [self._owned(likely) for likely in (batch["nucleus"] >= network.thresholds.nucleus).cpu().numpy()]
        counts = torch.tensor([len(own) for own in found])
        boxes, areas = torch.from_numpy(np.concatenate(found)).to(pixels.device).split([4, 1], 1)
        tiles, centres = torch.repeat_interleave(counts).to(pixels.device), boxes.view(-1, 2, 2).mean(1)
        alone = self._judged(self.classify, pixels, tiles, centres, network.patch)
        unruled = alone.clone()
        if self.in_context:
            rows = alone[:, self.abnormal].sum(1) >= network.thresholds.suspicion
            unruled[rows] = self._judged(self.in_context, pixels, tiles[rows], centres[rows], network.patch * CONTEXT)
        areas = areas[:, 0] * network.mpp**2
        final, alone = (area_rule(each, areas, network.taxonomy, network.thresholds) for each in (unruled, alone))
        return counts, boxes, final, areas, alone, unruled

    def graphs(self) -> dict[str, Graph]:
        network, classes = (
            self.network,
            {"probabilities": "(cells, classes) of patches centred on nuclei, before the rule on area"},
        )
        shape = network.tiling.height - 2 * network.rim, network.tiling.width - 2 * network.rim
        pixels = {"probabilities": f"(tiles, 3, height, width): background, cytoplasm, nucleus, at {network.mpp:g} µm"}
        graphs = {"segmenter": Graph(lambda tiles: (self.segment(tiles),), shape, pixels)}
        for name, judge, side in (("classifier", self.classify, 1), ("crf", self.in_context, CONTEXT)):
            if judge:
                graphs[name] = Graph(lambda cut, judge=judge: judge(cut)[:1], (side * network.patch,) * 2, classes)  # type: ignore[misc]
        return graphs

    def _owned(self, likely: np.ndarray) -> np.ndarray:
        network, tiling = self.network, self.network.tiling
        nuclei = find_nuclei(likely, network.thresholds.smallest_area / network.mpp**2, network.thresholds.waist)
        nuclei[:, :4] += network.rim
        centres, edge = nuclei[:, :4].reshape(-1, 2, 2).mean(1), tiling.overlap // 2 - _SEAM
        return nuclei[((centres >= edge) & (centres <= (tiling.width - edge, tiling.height - edge))).all(1)]

    def _judged(self, judge: Predictor, pixels: Tensor, tiles: Tensor, centres: Tensor, side: int) -> Tensor:
        count = max(1, _PIXELS_AT_ONCE[pixels.device.type] // side**2)
        pieces = zip(tiles.split(count), centres.split(count), strict=True) if len(tiles) else ()
        none = centres.new_zeros(0, len(self.abnormal))
        return torch.cat([none, *(judge(patches(pixels, *piece, side))[0] for piece in pieces)])


def load(stored: dict[str, Any], weights: Weights, device: torch.device) -> Predictor:
    profiler = Profiler(restore(Network, stored), weights, device)
    return Predictor(profiler.survey, profiler.decide, profiler.network.tiling, profiler.graphs())
