"""`model.json`: what a program that has only the ONNX files must know to use them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cytoray.data.samples import NORMAL
from cytoray.data.tiling import Tiling
from cytoray.methods.classification import Classifier
from cytoray.methods.kind import Graph
from cytoray.methods.onnx_check import MOST_SWAPPED, TOLERANCE, Agreement
from cytoray.methods.onnx_graphs import BATCH, INPUT, OPSET, Converted
from cytoray.methods.trained import TrainedModel
from cytoray.reports.wording import RESEARCH_USE
from cytoray.version import VERSION

FORMAT = 1
_STAIN = (
    "Bring the whole resized image to the optical densities in `stain`, with cytoray.data.stain.normalise_stain or a "
    "port of it. It makes the glass white and scales each channel's optical density. The graph does not do this."
)


def describe(model: TrainedModel, files: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Holds nothing of the patients, not even the card's hashes."""
    card = model.card
    notes = model.caveats(mpp=1)  # With a scale, as the caveat about a missing one is for `predict`.
    if several := bool(model.predictor.graphs):
        notes.append(
            "The files hold this model's networks only. Each takes a part of a tile, at the tile's scale. The steps "
            "between and after them, which `settings` govern and to whose result `threshold` applies, are not in ONNX."
        )
    return {
        "format": FORMAT,
        "notice": RESEARCH_USE,
        "written_by": f"cytoray {VERSION}",
        "method": card.method,
        "synthetic": card.synthetic,
        "notes": notes,
        **(_label_rule(model.kind) if isinstance(model.kind, Classifier) else {"classes": card.classes}),
        "threshold": card.threshold,
        "tiles": _tiles(card.tiling, card.mpp),
        "files": files,
        **({"settings": card.network} if several else {}),
    }


def describe_file(graph: Graph, converted: Converted, agreement: Agreement) -> dict[str, Any]:
    batch = BATCH if converted.any_batch else 1
    meaning = "RGB from 0 to 255, as (batch, height, width, 3). The graph standardises them."
    pairing = {"detections": agreement.detections, "swapped": agreement.swapped, "most_swapped_share": MOST_SWAPPED}
    return {
        "opset": OPSET,
        "inputs": {INPUT: {"type": "uint8", "shape": [batch, *graph.shape, 3], "meaning": meaning}},
        "outputs": {
            name: {"shape": [batch, *agreement.shapes[name]], "meaning": text} for name, text in graph.outputs.items()
        },
        "check": {
            "method": f"ONNX Runtime against PyTorch in fp32, on {agreement.tiles} synthetic tiles. A difference is a "
            "share of the output's largest value.",
            "tolerance": TOLERANCE,
            "differences": agreement.differences,
            **(pairing if agreement.detections else {}),
        },
    }


def _label_rule(kind: Classifier) -> dict[str, Any]:
    """A classifier may answer at a coarser level than that of its card's classes."""
    taxonomy, level = kind.taxonomy, kind.taxonomy.level
    names, normal = taxonomy.names(level), np.equal(taxonomy.binary, NORMAL)
    frequency = np.bincount(taxonomy.index(level), taxonomy.counts) / sum(taxonomy.counts)
    return {
        "classes": names,
        "abnormal_classes": [names[index] for index in np.unique(taxonomy.index(level)[~normal])],
        "label_weights": frequency ** -(0 if level == "binary" else kind.balance),
    }


def _tiles(tiling: Tiling, mpp: float | None) -> dict[str, Any]:
    # A cell's enlargement depends on its size, unless sizes are kept in full.
    one_scale = tiling.keep_size in (None, 1)
    return {
        "width": tiling.width,
        "height": tiling.height,
        "overlap": tiling.overlap,
        "mpp": mpp / tiling.scale if mpp and one_scale else None,
        "source_mpp": mpp,
        "scale": tiling.scale,
        "keep_size": tiling.keep_size,
        "stain": tiling.stain,
        "steps": [
            "Let s be `scale`, times the image's µm per pixel over `source_mpp` if both are known.",
            "Each image is one cell, with the longer side n. Resize it, bicubically as Pillow does, by the factor "
            "width · min(1, n · s / width) ^ keep_size / n."
            if tiling.keep_size is not None
            else "Resize the image by the factor s, bicubically as Pillow does. Its µm per pixel are then `mpp`.",
            _STAIN if tiling.stain else "Leave the stain as it is.",
            _placing(tiling),
        ],
    }


def _placing(tiling: Tiling) -> str:
    if tiling.keep_size is not None:
        return "Centre it on a white tile, with the margins above and to the left rounded down."
    if tiling.padded:
        return (
            "Cut tiles on a regular grid, each sharing `overlap` pixels with the next. The first starts half of that "
            "above and to the left of the image. What lies outside the image is white."
        )
    return (
        "Along each side, spread the fewest tiles that share at least `overlap` pixels evenly from edge to edge. "
        "Fill up a smaller image with white, to the right and below."
    )
