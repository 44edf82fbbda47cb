"""`evaluate`: a registered model on labelled data that it has not seen."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cytoray import storage
from cytoray.data.cells import relabel
from cytoray.data.dataset import Reading, refuse, refuse_unsplit, survey
from cytoray.data.groups import by_attribute, without_groups
from cytoray.data.samples import ABNORMAL, Dataset, Sample
from cytoray.data.tables import fold
from cytoray.errors import UserError, counted, some
from cytoray.evaluation.classification import Classification
from cytoray.evaluation.intervals import mcnemar
from cytoray.methods.classification import Classifier, only_for_classifiers
from cytoray.methods.kind import Judged
from cytoray.methods.trained import Card, TrainedModel
from cytoray.reports.page import render, report_files
from cytoray.reports.wording import few_groups, grade_notes
from cytoray.workflows.grading import judge_slides, labelled_slides
from cytoray.workflows.models import load
from cytoray.workflows.output import output_folder, write_files
from cytoray.workflows.preparation import as_fields
from cytoray.workflows.progress import Display
from cytoray.workflows.slide_runs import check_options


@dataclass(frozen=True)
class EvaluationResult:
    metrics: dict[str, Any]
    """As in `metrics.json`. The figures are under `test`, or those of whole slides under `grades`."""
    out: str | None


def evaluate(
    model: str,
    data: str | Path,
    *,
    out: str | Path | None = None,
    against: str | None = None,
    by: str | None = None,
    by_slide: bool = False,
    min_cells: int | None = None,
    labels: str | Path | None = None,
    mpp: float | None = None,
    format: str | None = None,
    hierarchy: str | None = None,
    group_by: str | None = None,
    quiet: bool = False,
) -> EvaluationResult:
    """Scores a model on the groups that neither trained it nor chose its weights and operating point.

    With `out`, writes `metrics.json` and `report.html`. With `against`, a second model is scored on the same
    cells, and McNemar's test says whether one of them misses more. `by` is a column of the manifest.
    With `by_slide`, or for slides that have a diagnosis and no marked cell, it judges the grades of whole slides.
    """
    check_options(mpp, min_cells)
    with Display(quiet) as display, contextlib.ExitStack() as stack:
        display.doing("Loading the model")
        trained = [load(uri) for uri in filter(None, (model, against))]
        card = trained[0].card
        if trained[-1].kind.columns != trained[0].kind.columns or trained[-1].card.classes != card.classes:
            raise UserError(f"{model} and {against} do not flag the same things. For classifiers, use cytoray compare.")
        folder = None if out is None else output_folder(out)
        display.doing("Reading the data")
        dataset = survey(str(data), Reading(format, hierarchy, group_by, mpp))
        if by_slide or _only_diagnosed(dataset):
            if against or by or labels:
                raise UserError("--against, --by and --labels are for marked cells, and not for whole slides.")
            return _evaluate_slides(model, trained[0], dataset, folder, display, min_cells)
        dataset, evaluations = score_unseen(trained, dataset, mpp, labels, stack, display, by)
        described, samples = dataset.describe(), evaluations[0].samples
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


def _only_diagnosed(dataset: Dataset) -> bool:
    samples = dataset.samples
    return any(each.scan and each.label for each in samples) and not any(each.cells or each.tile for each in samples)


def _evaluate_slides(
    uri: str, model: TrainedModel, dataset: Dataset, folder: str | None, display: Display, min_cells: int | None
) -> EvaluationResult:
    refuse(dataset.problems)
    dataset = labelled_slides(dataset)
    dataset.samples = _unseen(dataset, [model.card])
    summary = judge_slides(model, dataset, display, min_cells)
    notes = [*dataset.notes, *dataset.unreadable.values(), *model.caveats(model.card.mpp), *grade_notes(summary)]
    metrics = {"format": 1, "model": uri, "synthetic": dataset.synthetic or model.card.synthetic, "notes": notes}
    metrics |= {"grades": {"test": summary}, "data": dataset.describe()}
    if folder:
        page = render("grades.html", title="Evaluation on slides", metrics=metrics)
        write_files(folder, {"report.html": page, "metrics.json": storage.to_json(metrics)})
    return EvaluationResult(metrics, folder)


def score_unseen(
    models: list[TrainedModel],
    dataset: Dataset,
    mpp: float | None,
    labels: str | Path | None,
    stack: contextlib.ExitStack,
    display: Display,
    by: str | None = None,
) -> tuple[Dataset, list[Judged]]:
    """The groups that none of the models has seen, and each one's results on them. The models are of one kind."""
    kind = models[0].kind
    only_for_classifiers(kind, labels=labels)
    refuse_unsplit(dataset)
    if by is not None:
        by_attribute(dataset.samples, by)
    kind.select(dataset)
    cards = [model.card for model in models]
    if labels is None:  # Else the table may name any cell, so all are cut.
        dataset.samples = _unseen(dataset, cards)
    dataset = as_fields(dataset, storage.absolute(storage.home()), stack, display)
    for sample in dataset.samples:
        sample.split = "test"
    kind.arrange(dataset)
    if labels is not None:
        relabel(dataset, str(labels))
        dataset.samples = _unseen(dataset, cards)
    judged: list[Judged] = []
    for model in models:
        samples = dataset.samples if isinstance(kind, Classifier) else _respelt(dataset, model.card)
        scale = dataset.mpp if model.card.mpp or mpp or samples[0].scan else None
        dataset.notes = list(dict.fromkeys([*dataset.notes, *model.caveats(scale)]))
        found = []
        for result in model.score_samples(samples, scale):
            found.append(result)
            display.advance("Scoring", len(judged) * len(samples) + len(found), len(models) * len(samples))
        judged.append(model.kind.judge(samples, model.card.classes, found))
        if isinstance(last := judged[-1], Classification):
            known = {samples[row].label for row in last.rows[last.truth[last.taxonomy.level] >= 0]}
            unknown = [name for name in dataset.class_counts() if name not in known]
            dataset.notes += counted(
                "Classes that the model lacks count only at the levels that it has them in", unknown
            )
    return dataset, judged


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
    spelling = {fold(name): name for name in card.classes}
    samples = [
        replace(
            sample, cells=[cell._replace(label=spelling.get(fold(cell.label), cell.label)) for cell in sample.cells]
        )
        for sample in dataset.samples
    ]
    labels = {cell.label for sample in samples for cell in sample.cells}
    if ABNORMAL in card.classes:
        return samples
    unknown = sorted(label for label in labels - set(card.classes) if not dataset.hierarchy[label].normal)
    if unknown and not labels.intersection(card.classes):
        raise UserError(
            f"{dataset.uri} has {some(unknown)}, but the model knows {', '.join(card.classes)}. "
            "Give it data with those classes, or map the names with --hierarchy."
        )
    if unknown:
        dataset.notes.append(f"The model does not know {', '.join(unknown)}: no figure counts those cells.")
    return samples
