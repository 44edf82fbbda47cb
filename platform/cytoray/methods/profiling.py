"""Models that find every nucleus, and classify the cell around it."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cytoray.data.cells import keep_labelled_cells
from cytoray.data.repairs import POINT_MICRONS
from cytoray.data.samples import NORMAL, Cell, Dataset, Sample
from cytoray.data.tiling import Tiling
from cytoray.errors import UserError
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.findings import Findings, entropy
from cytoray.evaluation.profiling import VARIANTS, Profiling
from cytoray.evaluation.windows import merge_tiles
from cytoray.methods.classification import CLASSIFIER, Classifier, OperatingPoint
from cytoray.methods.kind import Locating, Objective, Outputs


class Profile(Locating[Detections]):
    """The outputs are each tile's number of nuclei, and their boxes, probabilities, areas and variants."""

    flags = "cells"
    objectives: ClassVar = {
        "score": Objective(meaning="the mean of AP for abnormal cells and balanced accuracy"),
        **dict.fromkeys(("ap_abnormal", "balanced_accuracy", "accuracy", "auc"), Objective()),
        **dict.fromkeys(("nuclei_found", "sensitivity", "specificity"), Objective(only_after="score")),
        "false_per_image": Objective(-1, only_after="score"),
    }
    select = staticmethod(keep_labelled_cells)
    classifier: Classifier
    side: float
    """Of a finding's box, in the pixels of the tiles."""

    def of(self, network: dict[str, Any]) -> "Profile":
        kind = Profile()
        kind.classifier, kind.side = CLASSIFIER.of(network), POINT_MICRONS / network["mpp"]
        names = [f"p_{name}" for name in kind.classifier.taxonomy.finest]
        kind.columns = {"label": str, **dict.fromkeys(("score", "x0", "y0", "x1", "y1"), float), "flagged": bool}
        kind.columns |= dict.fromkeys(["nuclear_area", *names], float)
        return kind

    def arrange(self, dataset: Dataset) -> None:
        """An image of one cell is that cell. Tiles of slides without a labelled cell teach nothing."""
        for sample in dataset.samples:
            if sample.label and sample.size and not sample.cells and not sample.scan:
                sample.cells = [Cell((0, 0, *sample.size), sample.label, sample.name)]
        dataset.samples = [sample for sample in dataset.samples if sample.cells or sample.split != "train"]

    def on_host(self, outputs: Outputs) -> list[Detections]:
        ends = outputs[0].cumsum(0)[:-1].tolist()
        tiles = zip(*(np.split(values.float().cpu().numpy(), ends) for values in outputs[1:]), strict=True)
        names = "area", *VARIANTS
        return [Detections(boxes, each, dict(zip(names, rest, strict=True))) for boxes, each, *rest in tiles]

    def merge(self, found: Sequence[Detections], tiling: Tiling, size: tuple[int, int]) -> Detections:
        """Each cell gets the square that a marked nucleus has. The nucleus's own box joins its measures."""
        nuclei = merge_tiles(found, tiling, size)
        centres, half = nuclei.boxes.reshape(-1, 2, 2).mean(1), self.side / tiling.scale / 2
        squares = np.hstack([centres - half, centres + half]).clip(0, size * 2).astype(np.float32)
        return Detections(squares, nuclei.probabilities, {**nuclei.measures, "nucleus": nuclei.boxes})

    def join(self, spots: Sequence[Detections], tiling: Tiling, size: tuple[int, int]) -> Detections:
        return self.merge(spots, tiling, size)

    def judge(self, samples: Sequence[Sample], classes: Sequence[str], found: Sequence[Detections]) -> Profiling:
        if not any(cell.label in classes for sample in samples for cell in sample.cells):
            raise UserError(f"No cell is of the model's classes, {', '.join(classes)}. Map the names with --hierarchy.")
        return Profiling(samples, self.classifier.taxonomy, found, self.classifier.balance)

    def operating_point(self, validation: Profiling, wanted: OperatingPoint) -> tuple[float, list[str]]:
        """Set among the cells whose nuclei were found, since no threshold brings back the others."""
        is_found = validation.matched >= 0
        found = [cell for cell, kept in zip(validation.cell_samples, is_found, strict=True) if kept]
        threshold, notes = self.classifier.operating_point(validation.cells.only(found), wanted)
        missed = int((~is_found & validation.cells.abnormal).sum())
        return threshold, notes + [f"No nucleus was found in {missed} of the abnormal validation cells."] * bool(missed)

    def rows(self, found: Detections, classes: Sequence[str], threshold: float) -> list[tuple[Any, ...]]:
        return list(
            zip(*(column.tolist() for column in self.findings(found, classes, threshold).table().values()), strict=True)
        )

    def normal_classes(self) -> tuple[str, ...]:
        taxonomy = self.classifier.taxonomy
        return tuple(name for name, side in zip(taxonomy.finest, taxonomy.binary, strict=True) if side == NORMAL)

    def spots(self, found: Detections, tiling: Tiling) -> Detections:
        return Detections(found.boxes, found.probabilities, {"area": found.measures["area"]})

    def findings(self, joined: Detections, classes: Sequence[str], threshold: float) -> Findings:
        """A flagged cell has the likeliest abnormal class, and any other the likeliest normal one."""
        taxonomy, abnormal = self.classifier.taxonomy, self.classifier.taxonomy.levels["binary"][:, 1]
        joined = joined[np.argsort(-joined.probabilities @ abnormal, kind="stable")]
        each, scores = joined.probabilities, joined.probabilities @ abnormal
        allowed = (scores >= threshold)[:, None] == abnormal
        labels = taxonomy.answers((each + 1e-9) * allowed, "finest", self.classifier.balance)
        areas = joined.measures.get("area", np.zeros(0))  # A slide of bare glass has none.
        return Findings(tuple(classes), joined.boxes, labels, scores, scores >= threshold, entropy(each), each, areas)


PROFILE = Profile()
