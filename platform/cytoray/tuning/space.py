"""Reading and checking a search space's YAML file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from cytoray import storage
from cytoray.errors import UserError, suggest
from cytoray.methods import get_method
from cytoray.methods.base import Method
from cytoray.recipes import is_recipe_file, override, parse_duration, parse_yaml, plain_settings
from cytoray.tuning.parameters import Choice, Parameter, Range, Weights

_KEYS = ("method", "recipe", "settings", "objective", "budget", "parameters")
_KINDS = ("float", "log", "integer", "choice", "weights")
_PACKAGE = Path(__file__).parents[1]
_SHIPPED = (_PACKAGE / "search_spaces", _PACKAGE.parents[1] / "search_spaces")  # In a wheel, and in a checkout.


@dataclass(frozen=True)
class Budget:
    """A campaign ends at whichever comes first."""

    trials: int | None = None
    seconds: float | None = None

    @classmethod
    def of(cls, trials: Any, time: Any) -> "Budget":
        if trials is not None and not re.fullmatch(r"[1-9]\d*", str(trials)):
            raise UserError(f"trials must be a whole number from 1, not {trials}.")
        seconds = parse_duration(str(time))
        if time is not None and not seconds:
            raise UserError(f"time must be written like 90s, 45m, 8h or 7d, not {time}.")
        return cls(trials and int(trials), seconds)


@dataclass(frozen=True)
class Space:
    name: str
    method: str
    recipe: str | None
    settings: dict[str, Any]
    objectives: tuple[str, ...]
    budget: Budget
    parameters: tuple[Parameter, ...]

    @property
    def fields(self) -> list[str]:
        return [name for parameter in self.parameters for name in parameter.fields]


def read_space(source: str) -> Space:
    """`source` is a file, or the name of a space that ships with cytoray."""
    uri = _locate(source)
    written = parse_yaml(storage.read_text(uri), source)
    try:
        return _space(PurePosixPath(uri).stem, _mapping(written, "The file", _KEYS), uri.rpartition("/")[0])
    except UserError as error:
        raise UserError(f"{source}: {error}") from error


def _locate(source: str) -> str:
    if storage.is_file(source):
        return storage.absolute(source)
    shipped = {file.stem: str(file) for folder in _SHIPPED for file in sorted(folder.glob("*.yaml"))}
    name = source.removeprefix("search_spaces/").removesuffix(".yaml")
    if name not in shipped:
        raise UserError(f"There is no file {source}, and no search space of that name ships. {suggest(name, shipped)}")
    return shipped[name]


def _space(name: str, written: dict[str, Any], folder: str) -> Space:
    for key in ("method", "parameters"):
        if not written.get(key):
            raise UserError(f"It names no {key}. Add `{key}:`.")
    method = get_method(str(written["method"]).lower())
    recipe = None if written.get("recipe") is None else str(written["recipe"])
    if recipe and is_recipe_file(recipe) and "://" not in recipe:
        recipe = recipe if Path(recipe).expanduser().is_absolute() else f"{folder}/{recipe}"
    settings = _mapping(written.get("settings") or {}, "settings")
    override(method.recipes["paper"], settings)
    budget = _mapping(written.get("budget") or {}, "budget", ("trials", "time"))
    parameters: list[Parameter] = []
    for field, entry in _mapping(written["parameters"], "parameters").items():
        parameters.append(_parameter(method, field, _mapping(entry, field, (*_KINDS, "when")), parameters))
    objectives = _objectives(method, written.get("objective") or next(iter(method.objectives)))
    limits = Budget.of(budget.get("trials"), budget.get("time"))
    return Space(name, method.name, recipe, settings, objectives, limits, tuple(parameters))


def _mapping(written: Any, what: str, keys: Sequence[str] = ()) -> dict[str, Any]:
    if not isinstance(written, Mapping):
        example = f", with {' or '.join(keys)}" if keys else ""
        raise UserError(f"{what} must hold `name: value` entries{example}; it holds {str(written)[:60]!r}.")
    folded = {str(key).strip().lower(): value for key, value in written.items()}
    for key in folded:
        if keys and key not in keys:
            raise UserError(f"{what} has an unknown entry {key}. {suggest(key, keys)}")
    return folded


def _objectives(method: Method, written: Any) -> tuple[str, ...]:
    names = tuple(str(name).strip().lower() for name in (written if isinstance(written, list) else [written]))
    for name in names:
        if name not in method.objectives:
            raise UserError(f"There is no objective {name}. {suggest(name, method.objectives)}")
    if len(names) > 2 or len(set(names)) < len(names):
        raise UserError("objective must be one metric, or two different ones.")
    if needed := method.objectives[names[0]].only_after:
        raise UserError(f"{names[0]} alone does not tell a good model from a poor one. Write [{needed}, {names[0]}].")
    return names


def _parameter(method: Method, field: str, entry: dict[str, Any], earlier: Sequence[Parameter]) -> Parameter:
    when = _conditions(method, field, entry.pop("when", {}), earlier)
    if len(entry) != 1:
        raise UserError(f"{field} needs exactly one of {', '.join(_KINDS)}.")
    ((kind, listed),) = entry.items()
    if not isinstance(listed, list) or len(listed) < 2:
        raise UserError(f"{field}: {kind} takes a list of at least two, such as [0.1, 0.9]; it has {listed}.")
    parameter: Parameter
    if kind == "weights":
        parameter = Weights(tuple(f"{field}.{str(name).lower()}" for name in listed), when=when)
        for name in parameter.fields:
            if not isinstance(_as_setting(method, name, 0) + _as_setting(method, name, 1), float):
                raise UserError(f"{name} is not a share, so it cannot be one of the weights.")
    elif kind == "choice":
        options = [_as_setting(method, field, option) for option in listed]
        if any(options.count(option) > 1 for option in options):
            raise UserError(f"{field} lists a choice twice.")
        parameter = Choice((field,), options, when=when)
    else:
        parameter = _range(method, field, kind, listed, when)
    taken = [name for other in (*earlier, parameter) for name in other.fields]
    for name in parameter.fields:
        if name in method.fixed or name.startswith("operating."):
            raise UserError(f"{name} cannot be searched: trials would not be scored on the same task.")
        if taken.count(name) > 1:
            raise UserError(f"{name} is searched twice. Keep one.")
    return parameter


def _range(method: Method, field: str, kind: str, listed: list[Any], when: dict[str, list[Any]]) -> Range:
    ends = [_as_setting(method, field, end) for end in listed]
    if any(type(end) not in (int, float) for end in ends):
        raise UserError(f"{field} is not a number. List its values under choice.")
    if len(ends) > 2 or ends[0] >= ends[1]:
        raise UserError(f"{field}: {kind} takes [low, high], with low below high. To list values, write choice.")
    low, high = ends
    if kind == "log" and low <= 0:
        raise UserError(f"{field}: a log range must start above 0.")
    if kind == "float" and isinstance(low, int):
        raise UserError(f"{field} is a whole number. Write integer or log.")
    if kind == "integer" and (low % 1 or high % 1):
        raise UserError(f"{field}: integer takes whole numbers. Write float.")
    if isinstance(low, int):
        _as_setting(method, field, high - 1)  # Such as 3, where a setting may be 1, 2 or 4.
    return Range((field,), low, high, kind == "log", kind == "integer" or isinstance(low, int), when=when)


def _conditions(method: Method, field: str, written: Any, earlier: Sequence[Parameter]) -> dict[str, list[Any]]:
    choices = {parameter.fields[0]: parameter.options for parameter in earlier if isinstance(parameter, Choice)}
    conditions = {}
    for name, wanted in _mapping(written, f"{field}: when").items():
        if name not in choices:
            hint = suggest(name, choices) if choices else "Add one."
            raise UserError(f"{field}: when must name a choice that stands above it, and {name} is none. {hint}")
        listed = wanted if isinstance(wanted, list) else [wanted]
        conditions[name] = [_as_setting(method, name, value) for value in listed]
        if not listed or any(value not in choices[name] for value in conditions[name]):
            raise UserError(f"{field}: when asks for {name} to be {wanted}, which is not among its choices.")
    return conditions


def _as_setting(method: Method, field: str, value: Any) -> Any:
    """The value as the recipe would hold it. Raises what `--set` would."""
    settings = plain_settings(override(method.recipes["paper"], {field: value}))
    if field not in settings:
        raise UserError(f"{field} is a section. Search one of its settings.")
    return settings[field]
