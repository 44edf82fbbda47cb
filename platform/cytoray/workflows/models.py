"""The registry: list, promote and load."""

import tempfile
from typing import TYPE_CHECKING

from cytoray.tracking.fetching import fetch_while

if TYPE_CHECKING:
    from cytoray.methods.trained import TrainedModel
    from cytoray.tracking.registry import ModelVersion


def models(name: str | None = None) -> list["ModelVersion"]:
    """The versions of one registered model or of all, newest first."""
    from cytoray.tracking import registry  # `load` does without MLflow in this process.

    return registry.versions(name)


def promote(name: str, version: int) -> None:
    """Gives `champion` to a version, whatever it scored."""
    from cytoray.tracking import registry

    registry.promote(name, version)


def load(model: str) -> "TrainedModel":
    """Loads an MLflow URI such as `models:/NAME@champion`, or the folder of a downloaded model."""
    return load_pinned(model)[1]


def load_pinned(model: str) -> tuple[str, "TrainedModel"]:
    """Also its URI, with the version in place of an alias."""
    with tempfile.TemporaryDirectory() as scratch:
        uri, folder = fetch_while("cytoray.methods.backbones", model, scratch)
        from cytoray.methods.trained import TrainedModel  # Listing models need not wait for torch.

        return uri, TrainedModel.read(folder)
