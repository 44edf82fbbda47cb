"""What a space may vary. Each kind maps between recipe settings and the coordinates that the sampler sees."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

Values = dict[str, Any]
"""Recipe settings by dotted name, as JSON holds them."""

_DIGITS = 4


@dataclass(frozen=True)
class Parameter(ABC):
    fields: tuple[str, ...]
    when: Mapping[str, list[Any]] = field(default_factory=dict, kw_only=True)
    """It is varied only in trials where each of these settings has one of the listed values."""

    def applies(self, values: Values) -> bool:
        return all(name in values and values[name] in wanted for name, wanted in self.when.items())

    @abstractmethod
    def axes(self) -> dict[str, BaseDistribution]: ...

    @abstractmethod
    def values(self, point: Mapping[str, Any]) -> Values: ...

    @abstractmethod
    def point(self, values: Values) -> dict[str, Any] | None:
        """None if the values lie outside it."""

    @abstractmethod
    def examples(self) -> list[Values]:
        """Far apart, and every choice."""


@dataclass(frozen=True)
class Range(Parameter):
    low: float
    high: float
    log: bool
    whole: bool

    def axes(self) -> dict[str, BaseDistribution]:
        if self.whole:
            return {self.fields[0]: IntDistribution(int(self.low), int(self.high), self.log)}
        return {self.fields[0]: FloatDistribution(self.low, self.high, self.log)}

    def values(self, point: Mapping[str, Any]) -> Values:
        value = point[self.fields[0]]
        if not self.whole:  # Rounded to what a person would type, far below the width of the range.
            scale = min(value, self.high - self.low) if self.log else self.high - self.low
            value = min(self.high, max(self.low, round(value, _DIGITS - math.ceil(math.log10(scale)))))
        return {self.fields[0]: value}

    def point(self, values: Values) -> dict[str, Any] | None:
        value = values[self.fields[0]]
        return {self.fields[0]: value} if value is not None and self.low <= value <= self.high else None

    def examples(self) -> list[Values]:
        return [{self.fields[0]: self.low}, {self.fields[0]: self.high}]


@dataclass(frozen=True)
class Choice(Parameter):
    options: list[Any]

    def axes(self) -> dict[str, BaseDistribution]:
        return {self.fields[0]: CategoricalDistribution(range(len(self.options)))}

    def values(self, point: Mapping[str, Any]) -> Values:
        return {self.fields[0]: self.options[point[self.fields[0]]]}

    def point(self, values: Values) -> dict[str, Any] | None:
        value = values[self.fields[0]]
        return {self.fields[0]: self.options.index(value)} if value in self.options else None

    def examples(self) -> list[Values]:
        return [{self.fields[0]: option} for option in self.options]


@dataclass(frozen=True)
class Weights(Parameter):
    """Shares that sum to 1. Each breaks a piece off what is left, so that even draws favour no weight."""

    def axes(self) -> dict[str, BaseDistribution]:
        return {name: FloatDistribution(0, 1) for name in self.fields[:-1]}

    def values(self, point: Mapping[str, Any]) -> Values:
        values, left = {}, 1.0
        for name, later in self._with_later():
            values[name] = round(left * (1 - (1 - point[name]) ** (1 / later)), _DIGITS)
            left = round(left - values[name], _DIGITS)
        return {**values, self.fields[-1]: left}

    def point(self, values: Values) -> dict[str, Any] | None:
        point, left = {}, sum(values[name] for name in self.fields)
        if not math.isclose(left, 1):
            return None
        for name, later in self._with_later():
            point[name] = 1 - max(0, 1 - values[name] / left) ** later if left > 0 else 0
            left -= values[name]
        return point

    def examples(self) -> list[Values]:
        return [self.values(dict.fromkeys(self.axes(), coordinate)) for coordinate in (0.1, 0.9)]

    def _with_later(self) -> zip:
        return zip(self.fields, range(len(self.fields) - 1, 0, -1), strict=False)
