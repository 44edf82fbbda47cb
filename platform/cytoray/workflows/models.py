"""The registry: list, promote and load."""

import tempfile
from typing import TYPE_CHECKING

from cytoray.tracking import registry

if TYPE_CHECKING:
    from cytoray.methods.trained import TrainedModel


def models(name: str | None = None) -> list[registry.ModelVersion]:
    """The versions of one registered model or of all, newest first."""
    return registry.versions(name)


def promote(name: str, version: int) -> None:
    """Gives `champion` to a version, whatever it scored."""
    registry.promote(name, version)


def load(model: str) -> "TrainedModel":
    """Loads an MLflow URI such as `models:/NAME@champion`, or the folder of a downloaded model."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = registry.fetch(model, scratch)
        from cytoray.methods.trained import TrainedModel  # Listing models, or mistyping one, need not wait for torch.

        return TrainedModel.read(folder)
