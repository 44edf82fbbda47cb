"""`export`: a registered model as ONNX, checked against PyTorch."""

from dataclasses import dataclass
from pathlib import Path

import torch

from cytoray import storage
from cytoray.methods.kind import Graph
from cytoray.methods.onnx_check import check, smear_tiles
from cytoray.methods.onnx_graphs import convert, require_onnx
from cytoray.methods.trained import TrainedModel
from cytoray.reports.onnx_description import describe, describe_file
from cytoray.reports.wording import RESEARCH_USE
from cytoray.workflows.models import load
from cytoray.workflows.output import output_folder, write_files
from cytoray.workflows.progress import Display

DESCRIPTION = "model.json"


@dataclass(frozen=True)
class ExportResult:
    out: str
    files: list[str]
    """The names of those written."""
    largest_difference: float
    """Between ONNX Runtime and PyTorch, as a share of the output's largest value."""


def export(model: str, out: str | Path, *, quiet: bool = False) -> ExportResult:
    """Writes `model.onnx`, or one file per network if the model has several, and `model.json`, which explains them.

    Nothing is written unless ONNX Runtime gives PyTorch's outputs on synthetic smears.
    """
    require_onnx()
    files, described, differences = {}, {}, list[float]()
    with Display(quiet) as display:
        display.doing("Loading the model")
        trained = load(model)
        trained.device = torch.device("cpu")  # A GPU rounds to TF32, which would fail the check.
        folder = output_folder(out)
        for name, graph in graphs_of(trained).items():
            file = f"{name}.onnx"
            display.doing(f"Converting {file}")
            converted = convert(graph, RESEARCH_USE)
            display.doing(f"Checking {file} against PyTorch")
            agreement = check(graph, converted, smear_tiles(graph.shape))
            files[file], described[file] = converted.content, describe_file(graph, converted, agreement)
            differences += agreement.differences.values()
    files[DESCRIPTION] = storage.to_json(describe(trained, described))
    write_files(folder, files)
    return ExportResult(folder, list(files), max(differences))


def graphs_of(model: TrainedModel) -> dict[str, Graph]:
    if model.predictor.graphs:
        return dict(model.predictor.graphs)
    tiling = model.card.tiling
    return {"model": Graph(model.predictor, (tiling.height, tiling.width), model.kind.outputs)}
