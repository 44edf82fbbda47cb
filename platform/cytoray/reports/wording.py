"""Results in words, the same in the terminal, the report and the registry."""

import json
from collections.abc import Mapping
from typing import Any

SYNTHETIC = "SYNTHETIC DATA: these figures show that the software runs, and say nothing about real smears."
RESEARCH_USE = "For research use only. Not a medical device."
REUSED = "Stages reused from an earlier run"
_FEW_GROUPS = 10
METRIC_NAMES = {
    "ap": "AP",
    "ap50": "AP50",
    "ar": "AR",
    "ap50_any": "AP50, any class",
    "auc": "AUC",
    "auc_any": "AUC, any lesion",
    "auc_darkness": "AUC of darkness alone",
    "ap_abnormal": "AP, abnormal cells",
    "nuclei_found": "Nuclei found",
    "abnormal_found": "Abnormal nuclei found",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "binary_accuracy": "Normal or abnormal",
    "calibration_error": "Calibration error",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "iou": "IoU of the heat map",
    "precision": "Precision",
    "f1": "F1",
    "false_per_image": "False alarms per image",
    "dice_nucleus": "Dice, nucleus",
    "dice_cytoplasm": "Dice, cytoplasm",
    "pixel_accuracy": "Pixel accuracy",
    "mean_pixel_accuracy": "Mean pixel accuracy",
    "mean_iou": "Mean IoU",
}
GRADED = {"val": "Grades on the slides that they were fitted to, which flatter", "test": "Grades on unseen slides"}
DOWNSTREAM = {
    "kde": "KDE",
    "ocsvm": "OC-SVM",
    "gmm": "GMM",
    "kmeans": "k-means, majority label",
    "mlp": "MLP, supervised",
    "highest_tile": "Highest tile score",
    "mean": "KDE of the mean feature",
    "max": "KDE of the maximum feature",
}
TILE_FINDINGS = {
    "cells": "kept",
    "glass": "empty glass",
    "blur": "blurred",
    "pen": "pen marks",
    "bubble": "bubbles",
    "outside": "outside the regions in use",
}


def tile_counts(counts: Mapping[str, int]) -> str:
    shown = {name: counts.get(finding, 0) for finding, name in TILE_FINDINGS.items()}
    return ", ".join(f"{count:,} {name}" for name, count in shown.items() if count or name == "kept")


def with_interval(section: Mapping[str, Any], metric: str) -> str:
    """Such as `0.214 (0.170–0.281)`."""
    value, interval = section[metric], section["intervals"][metric]
    if value is None:
        return "–"
    digits = 1 if metric == "false_per_image" else 3
    spread = "no interval" if interval is None else "–".join(f"{end:.{digits}f}" for end in interval)
    return f"{value:.{digits}f} ({spread})"


def metrics_in(summary: Mapping[str, Any]) -> dict[str, str]:
    return {metric: name for metric, name in METRIC_NAMES.items() if metric in summary}


def cases(summary: Mapping[str, Any]) -> str:
    counted = f"{summary['images']:,} images"
    if "cells" in summary:
        counted = f"{summary['cells']:,} cells on {counted}"
    elif "abnormal_groups" in summary:
        counted = f"{summary['abnormal']:,} abnormal and {summary['normal']:,} normal tiles"
    return f"{counted} in {summary['groups']:,} groups"


def few_groups(summary: Mapping[str, Any]) -> list[str]:
    count, which = _groups(summary), " with abnormal tiles" * ("abnormal_groups" in summary)
    narrow, none = f"Intervals from only {count} groups{which} are too narrow", f"One group{which} gives no interval"
    return [f"{narrow if count > 1 else none}. Add patients or slides."] * (0 < count < _FEW_GROUPS)


def _groups(summary: Mapping[str, Any]) -> int:
    return summary.get("abnormal_groups", summary["groups"])


def result_lines(title: str, summary: Mapping[str, Any], synthetic: bool) -> list[str]:
    figures = [f"  {name:<24}{with_interval(summary, metric)}" for metric, name in metrics_in(summary).items()]
    return [SYNTHETIC] * synthetic + [f"{title}: {cases(summary)}, with 95 % intervals", *figures]


def training_lines(metrics: Mapping[str, Any]) -> list[str]:
    lines = result_lines("Test", metrics["test"], metrics["synthetic"])
    if masks := metrics.get("segmentation"):
        lines += result_lines("Segmentation on test", masks["test"], masks["synthetic"] and not metrics["synthetic"])
    return lines + grade_lines(metrics.get("grades", {}))


def grade_lines(grades: Mapping[str, Any]) -> list[str]:
    lines = []
    for split, title in GRADED.items():
        if summary := grades.get(split):
            lines.append(f"{title}: {summary['slides']:,} slides in {summary['groups']:,} groups, with 95 % intervals")
            for name, row in summary["cut_offs"].items():
                figures = ", ".join(f"{text} {with_interval(row, metric)}" for metric, text in metrics_in(row).items())
                lines.append(f"  {name:<9}{row['positive']:,} positive, {row['negative']:,} negative: {figures}")
    return lines


def grade_notes(summary: Mapping[str, Any]) -> list[str]:
    notes = [
        f"{counts['slides']:,} {status} slides, {counts['abnormal']:,} of them abnormal, are in no figure on grades."
        for status in ("inadequate", "unreadable")
        if (counts := summary[status])["slides"]
    ]
    unfitted = [name for name, row in summary["cut_offs"].items() if row["threshold"] is None]
    if summary["ungraded"] and len(unfitted) < len(summary["cut_offs"]):
        notes.append(f"{summary['ungraded']:,} adequate slides get no grade, and count as wrong at every cut-off.")
    remedy = "Train with --slides that has adequate slides on both sides of each."
    return notes + [f"No threshold is fitted for {', '.join(unfitted) or 'any cut-off'}. {remedy}"] * (
        bool(unfitted) or not summary["slides"]
    )


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric.replace("_", " ").capitalize())


def number(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def setting(value: Any) -> str:
    """As `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value)


def trial_settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={setting(value)}" for name, value in values.items()) or "the base recipe"


def trial_counts(counts: Mapping[str, int]) -> str:
    return (
        f"{sum(counts.values())} trials ({', '.join(f'{count} {state}' for state, count in counts.items() if count)})"
    )


def difference(row: Mapping[str, Any]) -> str:
    """Such as `+0.0120 (-0.0040 to +0.0310)`."""
    if row["difference"] is None:
        return "–"
    spread = "no interval" if row["interval"] is None else " to ".join(f"{end:+.4f}" for end in row["interval"])
    return f"{row['difference']:+.4f} ({spread})"


def tuning_verdict(result: Mapping[str, Any], objective: str, sign: int, synthetic: bool) -> str:
    opening = "On synthetic data: " * synthetic
    if result["base_failure"]:
        return f"{opening}The winner cannot be compared with the base recipe, which failed. {result['base_failure']}"
    if not result["comparison"]:
        return f"{opening}No trial beat the base recipe on validation. Keep it."
    row = result["comparison"][objective]
    worst, best = sorted(sign * end for end in row["interval"] or (-1, 1))
    if _groups(result["test"]) < _FEW_GROUPS or row["interval"] is None:
        claim = "The test split has too few groups to tell whether the winner beats the base recipe."
    elif worst > 0:
        claim = "The winner beats the base recipe by more than noise."
    elif best < 0:
        claim = "The winner is worse than the base recipe, by more than noise."
    else:
        claim = "The winner does not beat the base recipe by more than noise."
    return (
        f"{opening}{claim} {metric_name(objective)} on test is {number(row['first'])} against {number(row['second'])}, "
        f"a difference of {difference(row)}, from {cases(result['test'])}."
    )
