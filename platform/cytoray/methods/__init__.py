"""The published methods, in plain PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING

from cytoray.errors import UserError, suggest

if TYPE_CHECKING:
    from cytoray.methods.base import Method

METHODS = {
    "pgcc": "Train PGCC-Net to detect abnormal cells, evaluate it and register it.",
    "lcc": "Train LCC-Net to classify cells whose labels may be wrong, list the suspect ones, and register it.",
    "ets": "Train a cell classifier on five folds in turn, evaluate it and register it.",
    "dasimclr": "Train DA-SimCLR on normal tiles alone to screen for abnormal ones, evaluate it and register it.",
    "slide-profile": "Train the slide profile, which finds, classifies and counts nuclei, and register it.",
}
"""Each name is a command, and a folder with a module `method` that defines METHOD."""


def folder_of(name: str) -> str:
    return name.replace("-", "_")


def get_method(name: str) -> "Method":
    if name not in METHODS:
        raise UserError(f"There is no method {name}. {suggest(name, METHODS)}")
    return import_module(f"cytoray.methods.{folder_of(name)}.method").METHOD


def methods_of(kind: type) -> list[str]:
    """The names of those of that kind. It imports every method."""
    return [name for name in METHODS if isinstance(get_method(name).kind, kind)]
