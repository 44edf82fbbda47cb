"""Results in words, the same in the terminal, the report and the registry."""

from collections.abc import Mapping
from typing import Any

SYNTHETIC = "SYNTHETIC DATA: these figures show that the software runs, and say nothing about real smears."
RESEARCH_USE = "For research use only. Not a medical device."
_FEW_GROUPS = 10
METRIC_NAMES = {
    "ap": "AP",
    "ap50": "AP50",
    "ar": "AR",
    "ap50_any": "AP50, any class",
    "sensitivity": "Sensitivity",
    "precision": "Precision",
    "false_per_image": "False alarms per image",
}


def with_interval(section: Mapping[str, Any], metric: str) -> str:
    """Such as `0.214 (0.170–0.281)`."""
    value, interval = section[metric], section["intervals"][metric]
    if value is None:
        return "–"
    digits = 1 if metric == "false_per_image" else 3
    spread = "no interval" if interval is None else "–".join(f"{end:.{digits}f}" for end in interval)
    return f"{value:.{digits}f} ({spread})"


def cases(summary: Mapping[str, Any]) -> str:
    return f"{summary['cells']:,} cells on {summary['images']:,} images in {summary['groups']:,} groups"


def few_groups(summary: Mapping[str, Any]) -> list[str]:
    count = summary["groups"]
    return [f"Intervals from only {count} groups are too narrow. Add patients or slides."] * (1 < count < _FEW_GROUPS)


def result_lines(title: str, summary: Mapping[str, Any], synthetic: bool) -> list[str]:
    figures = [f"  {name:<24}{with_interval(summary, metric)}" for metric, name in METRIC_NAMES.items()]
    return [SYNTHETIC] * synthetic + [f"{title}: {cases(summary)}, with 95 % intervals", *figures]
