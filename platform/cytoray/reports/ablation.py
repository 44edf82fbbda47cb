"""An ablation's table, from what `ablation.json` holds."""

from collections.abc import Mapping
from typing import Any

from cytoray.reports import markdown, wording


def heading(summary: Mapping[str, Any]) -> list[str]:
    full = summary["rows"][0]
    return [
        *[wording.SYNTHETIC] * summary["synthetic"],
        f"Validation: {wording.cases(full['val'])}. Test: {wording.cases(full['test'])}.",
        "Intervals are 95 %, over groups, and do not cover what another seed would give.",
    ]


def figures(summary: Mapping[str, Any], every_metric: bool = False) -> list[list[str]]:
    """A header, and then a line for each metric and row."""
    full = summary["rows"][0]
    lines = [["Metric", "Row", "Validation", "Test", f"Test, less {full['name']}"]]
    for metric in wording.metrics_in(full["test"]) if every_metric else summary["metrics"]:
        for row in summary["rows"]:
            paired = row["difference"].get(metric)
            scores = (wording.with_interval(row[split], metric) for split in ("val", "test"))
            lines.append(
                [wording.metric_name(metric), row["name"], *scores, wording.difference(paired) if paired else ""]
            )
    return lines


def settings(summary: Mapping[str, Any]) -> list[list[str]]:
    lines = [["Row", "Changes", "Stages reused", "Seconds"]]
    for row in summary["rows"]:
        changes = wording.trial_settings(row["changes"])
        lines.append([row["name"], changes, ", ".join(row["reused"]), f"{row['seconds']:.0f}"])
    return lines


def as_markdown(summary: Mapping[str, Any], as_file: bool = False) -> str:
    """The file has every metric, and a run's description the main ones."""
    parts = figures(summary, every_metric=as_file), settings(summary)
    tables = [markdown.table(part, gap="") if as_file else markdown.table(part) for part in parts]
    return "\n\n".join([*heading(summary), *tables, markdown.bullets([*map(markdown.text, summary["notes"])])])
