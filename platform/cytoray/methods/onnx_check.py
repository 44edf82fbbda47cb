"""Whether ONNX Runtime gives the outputs that PyTorch does."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from cytoray import storage
from cytoray.data.synthetic import Smears, write_smears
from cytoray.errors import UserError
from cytoray.methods.kind import Graph
from cytoray.methods.onnx_graphs import Converted, runner
from cytoray.slides.images import read_image

TOLERANCE = 1e-3
"""As a share of the output's largest value."""
MOST_SWAPPED = 0.01
"""Of the detections. Where two nearly tie for a place, rounding decides which is kept."""
_TILES = 4
_LEAST_SCALE = 1e-3  # An output that is all but zero consists of rounding.

Named = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Agreement:
    tiles: int
    differences: dict[str, float]
    """The largest of each output, as a share of its largest value. Swapped detections are left out."""
    shapes: dict[str, tuple[int, ...]]
    """Of each output, for one tile."""
    detections: int = 0
    swapped: int = 0


def smear_tiles(shape: tuple[int, int]) -> np.ndarray:
    """Always the same."""
    with tempfile.TemporaryDirectory() as folder:
        write_smears(folder, Smears(_TILES, shape[1], shape[0], fields_per_slide=1))
        return np.stack([read_image(file) for file in storage.list_files(f"{folder}/images")])


def check(graph: Graph, converted: Converted, tiles: np.ndarray) -> Agreement:
    """Raises UserError unless they agree, on one tile alone and on the others as a batch."""
    run = runner(converted.content)
    batches = np.split(tiles, [1] if converted.any_batch else len(tiles))
    with torch.no_grad():
        ours = [[each.numpy() for each in graph.run(torch.from_numpy(batch))] for batch in batches]
    expected, found = (
        dict(zip(graph.outputs, map(np.concatenate, zip(*results, strict=True)), strict=True))
        for results in (ours, list(map(run, batches)))
    )
    return compare(expected, found)


def compare(expected: Named, found: Named) -> Agreement:
    """Outputs with `boxes` and `probabilities` are detections, whose order does not count."""
    for name, values in expected.items():
        if found[name].shape != values.shape:
            raise _mismatch(f"{name} has the shape {found[name].shape} instead of {values.shape}")
        if not (np.isfinite(values).all() and np.isfinite(found[name]).all()):
            raise UserError(f"The model's output {name} is not finite, so it cannot be checked. Nothing was written.")
    shapes = {name: values.shape[1:] for name, values in expected.items()}
    tiles, detections, swapped = len(next(iter(expected.values()))), 0, 0
    if expected.keys() == {"boxes", "probabilities"}:
        gaps, real = _paired_gaps(expected, found)
        apart = np.maximum(*gaps.values()) > TOLERANCE
        detections, swapped = int(real.sum()), int(apart.sum())
        if swapped > MOST_SWAPPED * detections:
            raise _mismatch(f"{swapped:,} of {detections:,} detections differ by more than {TOLERANCE:g}")
        gaps = {name: values[~apart] for name, values in gaps.items()}
    else:
        gaps = {name: np.abs(values.astype(float) - found[name]) / _scale(values) for name, values in expected.items()}
    differences = {name: float(values.max(initial=0)) for name, values in gaps.items()}
    for name, difference in differences.items():
        if difference > TOLERANCE:
            raise _mismatch(f"{name} differs by {difference:.2g} of its largest value, and {TOLERANCE:g} is allowed")
    return Agreement(tiles, differences, shapes, detections, swapped)


def _paired_gaps(expected: Named, found: Named) -> tuple[Named, np.ndarray]:
    """Pairs each tile's rows one to one. Gives each pair's differences, and whether it holds a detection."""
    real = [side["probabilities"].any(-1) for side in (expected, found)]
    # An empty row's box is arbitrary.
    ours, theirs = (
        {name: side[name] * rows[..., None] for name in expected}
        for side, rows in zip((expected, found), real, strict=True)
    )
    tables = {
        name: np.abs(ours[name][:, :, None] - theirs[name][:, None]).max(-1) / _scale(ours[name]) for name in ours
    }
    # Capped, or a detection without a twin would break up other pairs to get nearer to one.
    costs = np.maximum(*tables.values()).clip(max=2 * TOLERANCE)
    twins = np.array([linear_sum_assignment(cost)[1] for cost in costs])
    gaps = {name: np.take_along_axis(table, twins[..., None], 2)[..., 0] for name, table in tables.items()}
    return gaps, real[0] | np.take_along_axis(real[1], twins, 1)


def _scale(values: np.ndarray) -> float:
    return float(np.abs(values.astype(float)).max(initial=_LEAST_SCALE))


def _mismatch(detail: str) -> UserError:
    return UserError(
        f"ONNX Runtime does not give this model's results: {detail}. Nothing was written. "
        "Upgrade onnxruntime and onnxscript, train with another backbone, or load the model with MLflow."
    )
