"""What each command prints on standard output."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cytoray.errors import some
from cytoray.reports.wording import result_lines, trial_counts, trial_settings

if TYPE_CHECKING:
    from cytoray import EvaluationResult, ModelVersion, PredictionResult, TrainingResult, TuningResult


def show_training(result: "TrainingResult") -> None:
    metrics = result.metrics
    _print(_notes(metrics["notes"]), result_lines("Test", metrics["test"], metrics["synthetic"]))
    _print([f"Model:    {result.model}. {result.verdict}"])
    _print([f"Report:   {result.out}/report.html", f"Registry: {result.registry} (browse it with: cytoray ui)"])


def show_tuning(result: "TuningResult") -> None:
    summary, winner = result.summary, result.winner
    _print(_notes(summary["notes"]), result_lines("The winner on test", summary["test"], summary["synthetic"]))
    print(f"Winner:   trial {winner.number} of {trial_counts(summary['trials'])}: {trial_settings(winner.values)}")
    _print([f"Verdict:  {result.verdict}", f"Model:    {result.model}. {summary['champion']}"])
    _print([f"Recipe:   {result.recipe}", f"Report:   {result.out}/report.html"])
    print(f"Registry: {result.registry} (browse it with: cytoray ui)")


def show_evaluation(result: "EvaluationResult") -> None:
    metrics = result.metrics
    _print(_notes(metrics["notes"]))
    for scored in filter(None, (metrics, metrics.get("against"))):
        _print(result_lines(scored["model"], scored["test"], metrics["synthetic"]))
    if result.out:
        print(f"Report: {result.out}/report.html")


def show_prediction(result: "PredictionResult") -> None:
    counts = result.flagged.values()
    _print(
        _notes(result.notes),
        [f"{sum(counts):,} cells flagged on {sum(map(bool, counts)):,} of {len(counts):,} images."],
    )
    print(f"Predictions: {result.out}/predictions.csv")


def unreadable_images(result: "PredictionResult") -> str:
    reasons = some(list(result.unreadable.values()), separator="\n")
    return f"{len(result.unreadable)} of the images could not be read, and are listed in images.csv.\n{reasons}"


def show_inspection(found: dict[str, Any]) -> None:
    kind = "synthetic images" if found["synthetic"] else "images"
    print(f"{found['format']}: {found['images']:,} {kind} in {found['groups']:,} groups, {found['objects']:,} objects")
    print(f"Hierarchy: {found['hierarchy']}. Scale: {found['mpp'] or 'unknown'}{' µm per pixel' * bool(found['mpp'])}.")
    _print(_table([("  " + name, f"{count:>7,}") for name, count in found["classes"].items()]), _notes(found["notes"]))
    _print([f"Problem: {problem}" for problem in found["problems"]] or ["No problems found."])


def show_models(versions: Sequence["ModelVersion"], as_json: bool) -> None:
    if as_json:
        print(json.dumps([dataclasses.asdict(version) | {"uri": version.uri} for version in versions], indent=2))
        return
    rows = [
        (
            version.uri,
            ", ".join(version.aliases),
            version.created,
            *(version.tags.get(tag, "") for tag in ("recipe", "val_ap", "val_cells")),
            "synthetic data" * (version.tags.get("synthetic") == "True"),
        )
        for version in versions
    ]
    header = ("Model", "Alias", "Created", "Recipe", "Validation AP", "Cells", "")
    _print(_table([header, *rows]) if rows else ["No model is registered yet."])


def _notes(notes: Iterable[str]) -> list[str]:
    return [f"Note: {note}" for note in notes]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _print(*blocks: Iterable[str]) -> None:
    for block in blocks:
        for line in block:
            print(line)
