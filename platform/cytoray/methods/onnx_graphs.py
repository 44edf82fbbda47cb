"""A model's networks as ONNX, and ONNX Runtime to run them."""

import contextlib
import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cytoray.errors import UserError
from cytoray.methods.kind import Graph, Outputs

INPUT, BATCH = "tiles", "batch"
OPSET = 20


@dataclass(frozen=True)
class Converted:
    content: bytes
    any_batch: bool
    """If not, it takes one tile at a time."""


def require_onnx() -> None:
    # ONNX Runtime reports to its maker unless this is set before it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        for name in ("onnx", "onnxscript", "onnxruntime"):
            import_module(name)
    except ImportError as error:
        raise UserError(f"Export needs the extra onnx ({error}). Install it: pip install 'cytoray[onnx]'") from error
    import_module("onnxruntime").disable_telemetry_events()  # For Windows, and for whoever imported it earlier.


def convert(graph: Graph, notice: str) -> Converted:
    """Traced on blank tiles, on the CPU and in fp32. `notice` stays in the file, wherever that is copied."""
    require_onnx()
    from onnxscript import ir

    with _silenced(), torch.no_grad():
        try:
            traced, any_batch = _trace(graph)
            # ONNX Runtime folds the constants when it loads the file, in a fraction of the time.
            program = torch.onnx.export(
                traced,
                input_names=[INPUT],
                output_names=list(graph.outputs),
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
            assert program
            if any_batch and (shape := program.model.graph.inputs[0].shape):
                program.rename_axes({str(shape[0]): BATCH})
            # The nodes' metadata holds paths of the computer that exports.
            ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
            program.model.doc_string = notice
            return Converted(program.model_proto.SerializeToString(), any_batch)
        except Exception as error:  # Any timm model may be a backbone, and the exporter has many kinds of error.
            raise _unfit("PyTorch cannot write this model as ONNX", error) from error


def runner(content: bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
    """From uint8 tiles to the outputs, on the CPU."""
    require_onnx()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised anyway.
    options.intra_op_num_threads = torch.get_num_threads()

    def guarded(call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except Exception as error:  # Its errors share no other base.
            raise _unfit("ONNX Runtime cannot run this model", error) from error

    session = guarded(onnxruntime.InferenceSession, content, options, ["CPUExecutionProvider"])
    return lambda tiles: guarded(session.run, None, {INPUT: tiles})


class _Module(nn.Module):
    """The exporter takes only modules. The weights that `run` uses become constants."""

    def __init__(self, run: Callable[[Tensor], Outputs]) -> None:
        super().__init__()
        self.run = run

    def forward(self, tiles: Tensor) -> Outputs:
        return tuple(self.run(tiles))


def _trace(graph: Graph) -> tuple[torch.export.ExportedProgram, bool]:
    """For any batch, unless the network's code fixes its size."""
    module = _Module(graph.run).eval()
    tiles = torch.zeros(2, *graph.shape, 3, dtype=torch.uint8)  # A size of 1 is always taken as fixed.
    with contextlib.suppress(Exception):  # Any other fault comes up again below.
        return torch.export.export(module, (tiles,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)), True
    return torch.export.export(module, (tiles[:1],)), False


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The exporter logs, warns, and prints whole graphs when it fails."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _unfit(what: str, error: BaseException) -> UserError:
    while error.__cause__:
        error = error.__cause__
    reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
    return UserError(f"{what} ({reason}). Nothing was written. Train it with another backbone, or load it with MLflow.")
