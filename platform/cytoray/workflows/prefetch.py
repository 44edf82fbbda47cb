"""`weights`: fetching recipes' backbones beforehand, for a machine without internet."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from huggingface_hub import constants

from cytoray.methods import METHODS, get_method
from cytoray.workflows.choose_recipe import choose_recipe
from cytoray.workflows.lineage import adopt_encoder
from cytoray.workflows.progress import Display

_DEFAULT_RECIPES = ("quick", "large")  # Both, since the machine that fetches need not be like the one that trains.


@dataclass(frozen=True)
class FetchedWeights:
    bytes: dict[str, int]
    """Of the starting weights, by method and recipe."""
    cache: str
    """The folder that holds the downloads."""


def weights(
    methods: Sequence[str] = (),
    *,
    recipes: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> FetchedWeights:
    """Loads the starting weights as a job would, which leaves them in the cache. By default, those of every method."""
    chosen = {
        f"{name} {recipe}": (method, choose_recipe(method, recipe, settings or {}, lambda: False)[1])
        for name in methods or METHODS
        for method in [get_method(name)]
        for recipe in recipes or _DEFAULT_RECIPES
    }
    sizes = {}
    with Display(quiet) as display, tempfile.TemporaryDirectory() as scratch:
        for title, (method, recipe) in chosen.items():
            display.doing(f"Fetching the starting weights of {title}")
            tensors = method.starting_weights(adopt_encoder(recipe, scratch)[0], 0)
            sizes[title] = sum(tensor.nbytes for tensor in tensors.values())
    return FetchedWeights(sizes, constants.HF_HUB_CACHE)
