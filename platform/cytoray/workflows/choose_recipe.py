"""From `--recipe` and `--set` to a checked recipe."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

import yaml

from cytoray import storage
from cytoray.errors import Outage, UserError, suggest
from cytoray.methods.base import Method, Recipe
from cytoray.recipes import is_recipe_file, override, parse_yaml

_FORMAT = 1


def choose_recipe(
    method: Method, asked: str | None, settings: Mapping[str, Any], has_gpus: Callable[[], bool]
) -> tuple[str, Recipe]:
    """`asked` is a name, or a YAML file of settings whose `base` names the recipe that they change."""
    name = base = asked
    changes: dict[str, Any] = {}
    if asked and is_recipe_file(asked):
        changes = parse_yaml(storage.read_text(asked), asked) or {}
        if not isinstance(changes, dict):
            raise UserError(f"{asked} must hold settings as `name: value` lines.")
        file, base = PurePosixPath(asked), changes.pop("base", None)
        # Every job writes a recipe.yaml, so its folder says more, unless that is a URI's login and host.
        name = file.parent.name if file.stem == "recipe" and re.fullmatch(r"[\w-]+", file.parent.name) else file.stem
    base = str(base or ("large" if has_gpus() else "quick"))
    if base not in method.recipes:
        raise UserError(f"There is no recipe {base}. {suggest(base, method.recipes)} A recipe file ends in .yaml.")
    try:
        recipe = override(method.recipes[base], changes)
    except UserError as error:
        raise UserError(f"{asked}: {error}") from error
    recipe = override(recipe, settings)
    recipe.check()
    return name or base, recipe


class DefaultRecipe:
    """Whether a job that names no recipe gets `large`. One that has begun keeps its answer on any hardware."""

    def __init__(self, root: str, asked: Any, has_gpus: Callable[[], bool], say: Callable[[str], None]) -> None:
        self._note, self._has_gpus, self._say = f"{root}/begun/{storage.digest(asked)}.json", has_gpus, say
        self._is_large: bool | None = None

    def is_large(self) -> bool:
        self._is_large = self._has_gpus()
        if storage.exists(self._note) and storage.read_versioned(self._note, _FORMAT)["large"] != self._is_large:
            self._is_large = not self._is_large
            kept, other = ("large", "quick") if self._is_large else ("quick", "large")
            self._say(f"This job began with the recipe {kept}, and keeps it. To start anew, pass --recipe {other}.")
        return self._is_large

    def keep(self) -> None:
        if self._is_large is not None:
            storage.write_json(self._note, {"format": _FORMAT, "large": self._is_large})

    def forget(self) -> None:
        with contextlib.suppress(Outage):  # The job has succeeded by now.
            storage.remove_file(self._note)


def recipe_file(recipe: Recipe) -> bytes:
    """Every setting, so that the file means the same whatever its base."""
    return yaml.safe_dump(json.loads(json.dumps(dataclasses.asdict(recipe))), sort_keys=False).encode()
