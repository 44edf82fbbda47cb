"""`evaluate`: a registered model on labelled data that it has not seen."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cytoray import storage
from cytoray.data.dataset import Reading, all_problems, refuse, survey
from cytoray.data.groups import by_attribute, without_groups
from cytoray.data.samples import ABNORMAL, Dataset, Sample
from cytoray.data.tables import fold
from cytoray.errors import UserError, some
from cytoray.evaluation.intervals import mcnemar
from cytoray.methods.trained import Card
from cytoray.reports.page import report_files
from cytoray.reports.wording import few_groups
from cytoray.workflows.models import load
from cytoray.workflows.output import output_folder, write_files
from cytoray.workflows.preparation import as_fields
from cytoray.workflows.progress import Display


@dataclass(frozen=True)
class EvaluationResult:
    metrics: dict[str, Any]
    """As in `metrics.json`. The figures are under `test`."""
    out: str | None


def evaluate(
    model: str,
    data: str | Path,
    *,
    out: str | Path | None = None,
    against: str | None = None,
    by: str | None = None,
    mpp: float | None = None,
    format: str | None = None,
    hierarchy: str | None = None,
    group_by: str | None = None,
    quiet: bool = False,
) -> EvaluationResult:
    """Scores a model on the groups that neither trained it nor chose its weights and operating point.

    With `out`, writes `metrics.json` and `report.html`. With `against`, a second model is scored on the same
    cells, and McNemar's test says whether one of them misses more. `by` is a column of the manifest.
    """
    with Display(quiet) as display, contextlib.ExitStack() as stack:
        display.doing("Reading the data")
        dataset = survey(str(data), Reading(format, hierarchy, group_by, mpp))
        dataset.leaks = []  # The data's own splits are not used here.
        refuse(all_problems(dataset))
        if by is not None:
            by_attribute(dataset.samples, by)
        trained = [load(uri) for uri in filter(None, (model, against))]
        card = trained[0].card
        kind, other = trained[0].kind, trained[-1].card
        if trained[-1].kind is not kind or other.classes != card.classes:
            raise UserError(f"{model} and {against} do not flag the same things, so they cannot be compared.")
        kind.select(dataset)
        folder = None if out is None else output_folder(out)
        dataset.samples = _unseen(dataset, [each.card for each in trained])
        dataset = as_fields(dataset, storage.absolute(storage.home()), stack, display)
        stack.close()
        for sample in dataset.samples:
            sample.split = "test"
        kind.arrange(dataset)
        described, samples = dataset.describe(), _respelt(dataset, card)
        evaluations = []
        for number, each in enumerate(trained):
            scale = dataset.mpp if each.card.mpp or mpp or samples[0].scan else None
            dataset.notes += [caveat for caveat in each.caveats(scale) if caveat not in dataset.notes]
            found = []
            for cells in each.score_samples(samples, scale):
                found.append(cells)
                display.advance("Scoring", number * len(samples) + len(found), len(trained) * len(samples))
            evaluations.append(kind.judge(samples, card.classes, found))
        metrics: dict[str, Any] = {
            "format": 1,
            "model": model,
            "synthetic": dataset.synthetic,
            "threshold": card.threshold,
            "test": evaluations[0].summary(card.threshold),
            "data": described,
            "notes": dataset.notes,
        }
        dataset.notes += few_groups(metrics["test"])
        if by is not None:
            parts = by_attribute(samples, by).items()
            values = {value: evaluations[0].only(part).summary(card.threshold) for value, part in parts}
            metrics["by"] = {"column": by, "values": values}
        if against:
            threshold = trained[1].card.threshold
            first, second = evaluations[0].hits(card.threshold), evaluations[1].hits(threshold)
            if len(first) != len(second):
                raise UserError(f"{model} and {against} cut different tiles, so they cannot be compared case by case.")
            p = mcnemar(first, second)
            metrics["against"] = {"model": against, "test": evaluations[1].summary(threshold), "mcnemar_p": p}
            dataset.notes.append(
                f"{(first & ~second).sum()} abnormal cases are flagged only by {model}, and "
                f"{(second & ~first).sum()} only by "
                f"{against}: McNemar's p = {p:.3g}. The test takes cases as independent, and ignores false alarms."
            )
        if folder:
            files = report_files("Evaluation", metrics, "test", evaluations[0])
            write_files(folder, {**files, "metrics.json": storage.to_json(metrics)})
    return EvaluationResult(metrics, folder)


def _unseen(dataset: Dataset, cards: list[Card]) -> list[Sample]:
    untrained = without_groups(dataset.samples, {key for card in cards for key in card.trained_on})
    samples = without_groups(untrained, {key for card in cards for key in card.validated_on})
    for before, after, why in (
        (dataset.samples, untrained, "the model was trained on"),
        (untrained, samples, "chose the model's weights and operating point"),
    ):
        if len(after) < len(before):
            groups = len({sample.group for sample in before}) - len({sample.group for sample in after})
            dataset.notes.append(f"Left out {len(before) - len(after)} images in {groups} groups that {why}.")
    if not samples:
        raise UserError(f"The model was trained or validated on every group in {dataset.uri}. Give it other data.")
    return samples


def _respelt(dataset: Dataset, card: Card) -> list[Sample]:
    """With labels spelt as the model spells them."""
    samples, spelling = dataset.samples, {fold(name): name for name in card.classes}
    for sample in samples:
        sample.cells = [cell._replace(label=spelling.get(fold(cell.label), cell.label)) for cell in sample.cells]
    labels = {cell.label for sample in samples for cell in sample.cells}
    if ABNORMAL in card.classes:
        return samples
    unknown = sorted(label for label in labels - set(card.classes) if not dataset.hierarchy[label].normal)
    if unknown and not labels.intersection(card.classes):
        raise UserError(
            f"{dataset.uri} has {some(unknown)}, but the model detects {', '.join(card.classes)}. "
            "Give it data with those classes, or map the names with --hierarchy."
        )
    if unknown:
        dataset.notes.append(f"The model does not detect {', '.join(unknown)}: no figure counts those cells as missed.")
    return samples
