"""Starting one method from another's encoder, without forgetting what that encoder has seen."""

import tempfile
from dataclasses import dataclass
from typing import Any

from cytoray import storage
from cytoray.data.groups import without_groups
from cytoray.data.samples import Dataset
from cytoray.errors import UserError, counted
from cytoray.methods.trained import WEIGHTS, Card
from cytoray.recipes import override, restore
from cytoray.tracking import registry
from cytoray.training.stages import read_weights, store_weights, under

FORMAT = 1
_BODY = "body."


@dataclass(frozen=True)
class Parent:
    model: str
    """With its version, whatever alias named it."""
    trained_on: tuple[str, ...]


def adopt_encoder(recipe: Any, root: str) -> tuple[Any, Parent | None]:
    """Puts a file in place of a backbone's MLflow URI. Its origin lies beside it, for recipes that name the file."""
    backbone = recipe.backbone
    if uri := next((name for name in (backbone.weights, backbone.name) if name.startswith(registry.SCHEMES)), None):
        with tempfile.TemporaryDirectory() as scratch:
            folder = registry.fetch(uri := registry.pinned(uri), scratch)
            card, weights = Card.read(folder), read_weights(f"{folder}/{WEIGHTS}")
        body = under(_BODY, weights)
        if not body or "backbone" not in card.network:
            raise UserError(
                f"{uri} is a {card.method} model, which has no encoder to start from. Name one of dasimclr."
            )
        file = store_weights(body, f"{root}/encoders/{storage.digest([uri, card.trained_on])}")
        storage.write_json(f"{file}.json", {"format": FORMAT, "model": uri, "trained_on": card.trained_on})
        recipe = override(recipe, {"backbone": card.network["backbone"] | {"weights": file}})
    origin = f"{recipe.backbone.weights}.json"
    known = origin.endswith(".safetensors.json") and storage.exists(origin)
    return recipe, restore(Parent, storage.read_versioned(origin, FORMAT)) if known else None


def keep_unseen(dataset: Dataset, parent: Parent) -> None:
    """Takes out of validation and test the groups that the encoder was trained on."""
    unseen = {sample.name for sample in without_groups(dataset.samples, set(parent.trained_on))}
    seen = [sample for sample in dataset.samples if sample.split != "train" and sample.name not in unseen]
    dataset.samples = [sample for sample in dataset.samples if sample.split == "train" or sample.name in unseen]
    names = list(dict.fromkeys(sample.picture for sample in seen))
    dataset.notes += counted("Left out of validation and test, since the starting encoder was trained on them", names)
    dataset.parent = parent.model, parent.trained_on
    if empty := [split for split in ("val", "test") if not dataset.part(split)]:
        raise UserError(
            f"{parent.model} was trained on every group of the {empty[0]} split. Add data that it has not seen."
        )
