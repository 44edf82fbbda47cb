"""Overriding and checking recipes, which are frozen dataclasses nested in one another."""

import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml

from cytoray.errors import UserError, suggest


@dataclass(frozen=True)
class Between:
    low: float
    high: float = math.inf


Share = Annotated[float, Between(0, 1)]
Amount = Annotated[float, Between(0)]
Count = Annotated[int, Between(1)]
Whole = Annotated[int, Between(0)]
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}


class _Loader(yaml.SafeLoader):
    """PyYAML would keep the last of two entries of one name, and say nothing."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = [str(key.value).casefold() for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if names[index] in names[:index]:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats {key.value}. Keep one.")
        return super().construct_mapping(node, deep)


def is_recipe_file(recipe: str) -> bool:
    return recipe.lower().endswith((".yaml", ".yml"))


def parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {error}") from error


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Turns `key=value` strings into a mapping of dotted names to values."""
    parsed = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UserError(f"--set {setting}: write it as key=value.")
        parsed[key.strip()] = parse_yaml(value, f"--set {setting}")
    return parsed


def parse_duration(text: str) -> float | None:
    """The seconds in such as `45m` or `1.5 h`, or None if it is not written so."""
    written = re.fullmatch(rf"(\d+\.?\d*) *({'|'.join(_SECONDS)})", text.strip().lower())
    return float(written[1]) * _SECONDS[written[2]] if written else None


def flatten(recipe: Any, prefix: str = "") -> dict[str, Any]:
    """Every setting under its dotted name."""
    flat = {}
    for field in dataclasses.fields(recipe):
        value = getattr(recipe, field.name)
        nested = dataclasses.is_dataclass(value)
        flat.update(flatten(value, f"{prefix}{field.name}.") if nested else {prefix + field.name: value})
    return flat


def plain_settings(recipe: Any) -> dict[str, Any]:
    """Every setting under its dotted name, as JSON and YAML hold it."""
    return json.loads(json.dumps(flatten(recipe)))


def override[T](recipe: T, changes: Mapping[str, Any], prefix: str = "") -> T:
    """A checked copy of the recipe. Changes may be nested, or have dotted names."""
    hints = get_type_hints(type(recipe), include_extras=True)
    values: dict[str, Any] = {}
    for key, value in changes.items():
        name, _, rest = str(key).partition(".")
        current = values.get(name, getattr(recipe, name, None))
        is_section = name in hints and dataclasses.is_dataclass(current)
        if name not in hints or (rest and not is_section):
            known = flatten(recipe, prefix)
            same_ending = [setting for setting in known if setting.endswith(f".{key}")]
            hint = f"Did you mean {' or '.join(same_ending)}?" if same_ending else suggest(f"{prefix}{key}", known)
            raise UserError(f"The recipe has no setting {prefix}{key}. {hint}")
        if not is_section:
            values[name] = _convert(value, hints[name], prefix + name)
        elif rest or isinstance(value, Mapping):
            values[name] = override(current, {rest: value} if rest else value, f"{prefix}{name}.")
        else:
            raise UserError(f"{prefix}{name} is a section. Set one of: {', '.join(flatten(current, f'{name}.'))}.")
    return dataclasses.replace(recipe, **values)  # type: ignore[type-var]


def restore[T](kind: type[T], stored: Mapping[str, Any]) -> T:
    """Rebuilds a dataclass from its JSON form."""
    hints = get_type_hints(kind, include_extras=True)
    return kind(**{name: _convert(value, hints[name], name) for name, value in stored.items() if name in hints})


def _convert(value: Any, hint: Any, name: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        number, limits = _convert(value, arguments[0], name), arguments[1]
        if not limits.low <= number <= limits.high:
            span = f"at least {limits.low:g}" if limits.high == math.inf else f"from {limits.low:g} to {limits.high:g}"
            raise UserError(f"{name} must be {span}, not {value}.")
        return number
    if origin in (Union, UnionType):
        return None if value is None else _convert(value, arguments[0], name)
    if origin is Literal:
        if value not in arguments:
            raise UserError(f"{name} cannot be {value}. {suggest(str(value), map(str, arguments))}")
        return value
    if origin is tuple:
        items = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, arguments[0], name) for item in items)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return restore(hint, value)
    if hint in (int, float, str) and isinstance(value, int | float | str) and not isinstance(value, bool):
        # Through text, since YAML takes 1e-3 for a string, and so that 2.5 is no whole number.
        with contextlib.suppress(ValueError):
            converted = hint(str(value).strip())
            if hint is str or math.isfinite(converted):
                return converted
    elif hint is not int and isinstance(value, origin or hint):
        return value
    wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}.get(hint, "a mapping")
    raise UserError(f"{name} must be {wanted}, not {value!r}.")
