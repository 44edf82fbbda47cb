"""A model applied to slides: to each block of tiles on a worker, and then to all that came back of one slide."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from cytoray.data.hierarchy import NORMAL, load_hierarchy
from cytoray.data.slide_windows import Block, Strip
from cytoray.data.tables import fold
from cytoray.errors import UserError
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.findings import Findings
from cytoray.evaluation.grading import NEGATIVE, CutOffs
from cytoray.methods import methods_of
from cytoray.methods.kind import Locating, batch_size
from cytoray.methods.trained import TrainedModel
from cytoray.training.hardware import side_by_side


@dataclass(frozen=True)
class Screener:
    model: TrainedModel
    kind: Locating[object]

    @classmethod
    def of(cls, model: TrainedModel) -> "Screener":
        if not isinstance(model.kind, Locating):
            raise UserError(
                f"A {model.card.method} model classifies single cells, and cannot find them on a slide. "
                f"Name a model of {' or '.join(methods_of(Locating))}."
            )
        if model.card.mpp is None:
            raise UserError("This model's images stated no scale, so no slide can be brought to it. Train with --mpp.")
        return cls(model, model.kind)

    @property
    def normal(self) -> tuple[str, ...]:
        """Of the classes of its findings."""
        return self.kind.normal_classes()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.kind.finding_classes(self.model.card.classes)

    @property
    def cut_offs(self) -> CutOffs:
        return CutOffs.of([name for name in self.classes if name not in self.normal])

    @property
    def labels(self) -> list[str]:
        """All that a reader may call a cell, with a normal class first."""
        if all(map(load_hierarchy("bethesda").find, self.classes)):
            return list(dict.fromkeys([NEGATIVE, "ASC-US", "LSIL", "ASC-H", "HSIL", "SCC", *self.classes]))
        return list(dict.fromkeys([*(self.normal or [NORMAL]), *self.classes]))

    def is_negative(self, label: str | None) -> bool:
        entry = load_hierarchy("bethesda").find(label or "")
        return bool(entry and entry.normal) or fold(label or "") in map(fold, self.normal)

    def __call__(self, block: Block, pixels: np.ndarray) -> tuple[Block, list[Detections]]:
        tiling, found = self.model.card.tiling, []
        size = batch_size(self.model.device, tiling)
        for start in range(0, len(block.tiles), size):
            found += self.kind.on_host(self.model.predict(torch.tensor(pixels[start : start + size])))
        return block, [self.kind.spots(each, tiling) for each in found]

    def score_here(self, blocks: Iterable[tuple[Block, np.ndarray]]) -> Iterator[tuple[Block, list[Detections]]]:
        """On all the cores of this process."""
        self.model.build()
        size = batch_size(self.model.device, self.model.card.tiling)
        batches = (batch for block, pixels in blocks for batch in block.split(pixels, size))
        return side_by_side(lambda batch: self(*batch), batches, self.model.device)

    def findings(self, strip: Strip, tiles: Mapping[int, Detections]) -> Findings:
        """Of the strip's whole slide, from those of its tiles that are not glass."""
        glass = Detections(np.zeros((0, 4), np.float32), np.zeros((0, len(self.classes)), np.float32))
        spots = [tiles.get(tile, glass) for tile in range(len(strip.tiling.origins(strip.size)))]
        card = self.model.card
        return self.kind.findings(self.kind.join(spots, strip.tiling, strip.size), card.classes, card.threshold)
