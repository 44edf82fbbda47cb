"""What each command prints on standard output."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cytoray.errors import some
from cytoray.reports import ablation
from cytoray.reports.wording import (
    SYNTHETIC,
    difference,
    grade_lines,
    number,
    result_lines,
    tile_counts,
    training_lines,
    trial_counts,
    trial_settings,
)

if TYPE_CHECKING:
    from cytoray import (
        AblationResult,
        EvaluationResult,
        ModelVersion,
        PredictionResult,
        PreparationResult,
        ReviewResult,
        ScreeningResult,
        TrainingResult,
        TuningResult,
    )
    from cytoray.evaluation.findings import SlideProfile

_SLIDES_SHOWN = 20


def show_training(result: "TrainingResult") -> None:
    metrics = result.metrics
    _print(_notes(metrics["notes"]), training_lines(metrics))
    if "cross_validation" in metrics:
        _print(result_lines("Cross-validation", metrics["cross_validation"], synthetic=False))
    _print([f"Model:    {result.model}. {result.verdict}"])
    _print([f"Report:   {result.out}/report.html", f"Registry: {result.registry} (browse it with: cytoray ui)"])


def show_tuning(result: "TuningResult") -> None:
    summary, winner = result.summary, result.winner
    _print(_notes(summary["notes"]), result_lines("The winner on test", summary["test"], summary["synthetic"]))
    print(f"Winner:   trial {winner.number} of {trial_counts(summary['trials'])}: {trial_settings(winner.values)}")
    _print([f"Verdict:  {result.verdict}", f"Model:    {result.model}. {summary['champion']}"])
    _print([f"Recipe:   {result.recipe}", f"Report:   {result.out}/report.html"])
    print(f"Registry: {result.registry} (browse it with: cytoray ui)")


def show_ablation(result: "AblationResult") -> None:
    summary = result.summary
    _print(_notes(summary["notes"]), ablation.heading(summary), _table(ablation.figures(summary)), [""])
    _print(_table(ablation.settings(summary)), [f"Table: {result.out}/ablation.md"])
    print(f"Runs:  {result.registry} (browse them with: cytoray ui)")


def show_evaluation(result: "EvaluationResult") -> None:
    metrics = result.metrics
    _print(_notes(metrics["notes"]))
    if "grades" in metrics:
        _print([SYNTHETIC] * metrics["synthetic"], grade_lines(metrics["grades"]))
    for scored in filter(None, (metrics if "test" in metrics else None, metrics.get("against"))):
        _print(result_lines(scored["model"], scored["test"], metrics["synthetic"]))
    for value, part in metrics.get("by", {}).get("values", {}).items():
        whose = f"{metrics['model']}, " * ("against" in metrics)
        _print(result_lines(f"{whose}{metrics['by']['column']}={value}", part, metrics["synthetic"]))
    if result.out:
        print(f"Report: {result.out}/report.html")


def show_comparison(found: dict[str, Any]) -> None:
    header = "Level", "Cells", "Groups", "First", "Second", "Difference in accuracy, 95 %", "McNemar's p"
    rows = [
        (
            level,
            f"{row['cells']:,}",
            f"{row['groups']:,}",
            number(row["first"]),
            number(row["second"]),
            difference(row),
            f"{row['mcnemar_p']:.3g}",
        )
        for level, row in found["levels"].items()
    ]
    _print(
        _notes(found["notes"]),
        [SYNTHETIC] * found["synthetic"],
        [f"First:  {found['first']}", f"Second: {found['second']}"],
    )
    _print(_table([header, *rows]))


def show_review(result: "ReviewResult") -> None:
    _print(_notes(result.notes), [f"{result.suspects:,} of {result.cells:,} labels are suspect."])
    _print(
        [f"Page:  {result.out}/review.html", f"Table: {result.out}/review.csv (correct it, and pass it with --labels)"]
    )


def show_prediction(result: "PredictionResult") -> None:
    counts = result.flagged.values()
    cells = f"{sum(counts):,} cells flagged on" if result.flags == "cells" else "Flagged:"
    _print(_notes(result.notes), [f"{cells} {sum(map(bool, counts)):,} of {len(counts):,} images."])
    print(f"Predictions: {result.out}/predictions.csv")


def show_screening(result: "ScreeningResult") -> None:
    def row(rank: int, slide: "SlideProfile") -> list[str]:
        numbers = f"{slide.flagged:,}", f"{slide.suspicion:.2f}", f"{slide.squamous_cells:,}"
        read = ["–"] * len(numbers) if slide.status == "unreadable" and not slide.flagged else numbers
        return [str(rank), slide.slide, slide.status, slide.grade or "–", *read]

    header = "", "Slide", "Status", "Grade", "Flagged", "Suspicion", "Squamous cells"
    rows = [row(rank, slide) for rank, slide in enumerate(result.slides[:_SLIDES_SHOWN], start=1)]
    counts = ", ".join(
        f"{count:,} {status}" for status, count in Counter(each.status for each in result.slides).items()
    )
    _print(_notes(result.notes), _table([header, *rows]))
    if sparse := next((slide for slide in result.slides if slide.status == "inadequate"), None):
        print(f"{sparse.slide} is inadequate: {sparse.problem} The worklist has each slide's reason.")
    print(f"Slides:   {counts}" + f" ({result.reused:,} done already)" * bool(result.reused))
    _print([f"Worklist: {result.out}/worklist.csv", f"Page:     {result.out}/index.html"])


def unreadable_images(result: "PredictionResult") -> str:
    reasons = some(list(result.unreadable.values()), separator="\n")
    return f"{len(result.unreadable)} of the images could not be read, and are listed in images.csv.\n{reasons}"


def show_preparation(result: "PreparationResult") -> None:
    slides = {name: slide for name, slide in result.slides.items() if slide.overview}
    rows = [(name, slide.id, tile_counts(slide.counts), slide.overview or "") for name, slide in slides.items()]
    _print(_notes(result.notes), _table([("Slide", "Id", "Tiles", "Overview"), *rows]) if rows else [])
    counts = sum((Counter(slide.counts) for slide in result.slides.values()), Counter[str]())
    reused = sum(slide.reused for slide in result.slides.values())
    earlier = f", beside {result.earlier:,} from earlier sources" * bool(result.earlier)
    print(f"Images: {len(result.slides) - reused:,} cut and {reused:,} done already{earlier}")
    print(f"Tiles:  {tile_counts(counts)}{f', at {result.mpp:.3g} µm per pixel' if result.mpp else ''}")
    print(f"Store:  {result.out} (train with: --data {result.out})")


def show_inspection(found: dict[str, Any]) -> None:
    scales = [found["mpp"]] if found["mpp"] else found["scales"]
    scale = " to ".join(f"{mpp:.3g}" for mpp in dict.fromkeys(scales[:1] + scales[-1:]))
    if "width" in found:
        held = f"{found['width']:,} × {found['height']:,} px, levels: {len(found['levels'])}, id {found['id']}"
    else:
        kind = "synthetic images" if found["synthetic"] else "images"
        slides = f" ({found['slides']:,} slides)" * bool(found["slides"])
        held = f"{found['images']:,} {kind}{slides} in {found['groups']:,} groups"
    print(f"{found['format']}: {held}, {found['objects']:,} objects")
    hierarchy = f" Hierarchy: {found['hierarchy']}." * bool(found["classes"])
    print(f"Scale: {f'{scale} µm per pixel' if scale else 'unknown'}.{hierarchy}")
    _print(_table(_class_rows(found)) if found["classes"] else [])
    for column, counts in found["columns"].items():
        print(f"Column {column}: {some([f'{value} ({count:,})' for value, count in counts.items()], shown=8)}")
    _print(_notes(found["notes"]), [f"Problem: {problem}" for problem in found["problems"]] or ["No problems found."])
    if "contact_sheet" in found:
        print(f"Contact sheet: {found['contact_sheet']}")


def _class_rows(found: dict[str, Any]) -> list[list[str]]:
    parts = [found, *found["splits"].values()]
    rows = [["", "all", *found["splits"], "box side in px: least, median, most" * bool(found["box_sides"])]]
    rows += [[f"  {key}", *(f"{part[key]:,}" for part in parts), ""] for key in ("images", "groups")]
    for name in found["classes"] if found["classes"] != found["labels"] or found["box_sides"] else ():
        sides = ", ".join(f"{side:.0f}" for side in found["box_sides"].get(name, {}).values())
        rows.append([f"  {name}", *(f"{part['classes'].get(name, 0):,}" for part in parts), sides])
    return rows + [
        [f"  {name}, whole image", *(f"{part['labels'].get(name, 0):,}" for part in parts), ""]
        for name in found["labels"]
    ]


def show_models(versions: Sequence["ModelVersion"], as_json: bool) -> None:
    if as_json:
        print(json.dumps([dataclasses.asdict(version) | {"uri": version.uri} for version in versions], indent=2))
        return
    rows = [
        (
            version.uri,
            ", ".join(version.aliases),
            version.created,
            *(version.tags.get(tag, "") for tag in ("recipe", "validation", "val_cases")),
            "synthetic data" * (version.tags.get("synthetic") == "True"),
        )
        for version in versions
    ]
    header = ("Model", "Alias", "Created", "Recipe", "Validation", "Cases", "")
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
