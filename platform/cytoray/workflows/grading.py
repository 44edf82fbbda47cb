"""Labelled slides: fitting a model's grades to them, and judging its grades on others."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from cytoray import storage
from cytoray.data.dataset import Reading, all_problems, refuse, survey
from cytoray.data.groups import identities, identities_of, relate, without_groups
from cytoray.data.hierarchy import Hierarchy, load_hierarchy
from cytoray.data.samples import Dataset, Sample
from cytoray.data.splits import is_held_out
from cytoray.errors import UserError, counted
from cytoray.evaluation.findings import SlideProfile
from cytoray.evaluation.grading import Grading, GradingSettings, fit_thresholds, judge_grades
from cytoray.methods.screener import Screener
from cytoray.methods.trained import Card, TrainedModel
from cytoray.workflows.progress import Display
from cytoray.workflows.slide_runs import SlideRun


def labelled_slides(dataset: Dataset) -> Dataset:
    if any(sample.tile for sample in dataset.samples):
        raise UserError(f"{dataset.uri} is a tile store, and grades need whole slides. Name their folder or manifest.")
    labelled = [sample for sample in dataset.samples if sample.label]
    if not labelled:
        raise UserError(
            f"{dataset.uri} gives no slide a diagnosis. Add a manifest with the columns slide and label, or sort the "
            "slides into folders such as NILM/ and HSIL/."
        )
    notes = counted("Left out, since they have no diagnosis", [each.name for each in dataset.samples if not each.label])
    return dataclasses.replace(dataset, samples=labelled, notes=dataset.notes + notes)


def slides_to_fit(
    uri: str, reading: Reading, data: Dataset, also_trained_on: Sequence[Sample], held_out: str | None
) -> Dataset:
    """Those of `data`'s training split are left out, and those of its test split or their own only judge the fit."""
    own = Reading(mpp=reading.mpp, fix_leaks=reading.fix_leaks)
    slides = labelled_slides(survey(uri, own, _with_bethesda(data.hierarchy) if reading.hierarchy else None))
    refuse(all_problems(slides))
    if slides.synthetic and not data.synthetic:
        raise UserError(f"--slides {uri} are synthetic, and cannot fit the grades of a model for real smears.")
    relate(slides, data, reading.group_by)
    trained, validated = identities_of([*data.part("train"), *also_trained_on]), identities_of(data.part("val"))
    unseen = without_groups(slides.samples, trained | set(data.parent[1] if data.parent else ()))
    if count := len(slides.samples) - len(unseen):
        data.notes.append(f"{count} of --slides are of groups that the model trains on, and do not fit its grades.")
    if not all(sample.sources for sample in (*unseen, *data.samples)):
        data.notes.append(
            "--data or --slides names no patients, so a patient may be in both unnoticed. Add manifests that do."
        )
    tested = identities_of(data.part("test"))
    held = {
        sample.group
        for sample in without_groups(unseen, validated)
        if sample.split == "test" or is_held_out(sample, held_out) or tested.intersection(identities(sample))
    }
    slides.samples = [dataclasses.replace(each, split="test" if each.group in held else "val") for each in unseen]
    if len({slides.is_normal(sample.label) for sample in slides.part("val")}) < 2:
        raise UserError(
            f"--slides {uri}: fitting grades takes negative and abnormal slides that are in neither the training "
            "nor the test split. Add some."
        )
    return slides


def _with_bethesda(hierarchy: Hierarchy) -> Hierarchy:
    """Whatever their cells are called, slides are reported as NILM, ASC-H and so on."""
    lacking = tuple(entry for entry in load_hierarchy("bethesda").classes if not hierarchy.find(entry.name))
    return dataclasses.replace(hierarchy, classes=lacking + hierarchy.classes)


def fit_grades(
    model: TrainedModel, slides: Dataset, settings: GradingSettings, root: str, display: Display
) -> tuple[Card, dict[str, Any]]:
    """The model's card with its thresholds, and how they do."""
    screener = Screener.of(model)
    profiles = _screened(screener, slides.samples, root, display, settings.min_cells)
    judged = [sample for sample in slides.part("val") if _is_judged(profiles[sample.name])]
    names = list(screener.cut_offs.starts)
    thresholds = fit_thresholds(names, *_arrays(screener, slides, judged, profiles), settings.sensitivity)
    fitted_on = identities_of(slides.part("val"))
    grading = Grading(settings.confidence, thresholds, len(judged))
    card = dataclasses.replace(
        model.card, grading=grading, validated_on=tuple(sorted({*model.card.validated_on, *fitted_on}))
    )
    parts = {split: slides.part(split) for split in ("val", "test")}
    results = {split: _summary(screener, slides, part, profiles, grading) for split, part in parts.items() if part}
    return card, {"synthetic": slides.synthetic, **results}


def judge_slides(model: TrainedModel, slides: Dataset, display: Display, min_cells: int | None) -> dict[str, Any]:
    screener = Screener.of(model)
    profiles = _screened(screener, slides.samples, storage.absolute(storage.home()), display, min_cells)
    return _summary(screener, slides, slides.samples, profiles, model.card.grading)


def _screened(
    screener: Screener, samples: Sequence[Sample], root: str, display: Display, min_cells: int | None
) -> dict[str, SlideProfile]:
    """The profiles are kept under the slides' ids, and not their names, so that the next run finds them."""
    nameless = [dataclasses.replace(sample, name=sample.content or sample.name) for sample in samples]
    run = SlideRun(screener, f"{root}/screened/{screener.model.fingerprint}", display, min_cells=min_cells)
    distinct = list({sample.name: sample for sample in nameless}.values())
    profiles = {slide.sample.name: slide.profile for slide in run(distinct)}
    return {sample.name: profiles[twin.name] for sample, twin in zip(samples, nameless, strict=True)}


def _is_judged(profile: SlideProfile) -> bool:
    """An inadequate slide gets a grade only if it is abnormal. Counting just those would flatter sensitivity."""
    return profile.status == "screened"


def _arrays(
    screener: Screener, slides: Dataset, samples: Sequence[Sample], profiles: dict[str, SlideProfile]
) -> tuple[np.ndarray, np.ndarray]:
    """Evidence and truth, (slides, cut-offs)."""
    cut_offs = screener.cut_offs
    evidence = [list(profiles[sample.name].evidence.values()) for sample in samples]
    truth = [cut_offs.truth(sample.label or "", slides.hierarchy) for sample in samples]
    return np.reshape(evidence, (-1, len(cut_offs.starts))), np.reshape(truth, (-1, len(cut_offs.starts)))


def _summary(
    screener: Screener, slides: Dataset, samples: Sequence[Sample], profiles: dict[str, SlideProfile], grading: Grading
) -> dict[str, Any]:
    judged = [sample for sample in samples if _is_judged(profiles[sample.name])]
    groups, names = [sample.group for sample in judged], list(screener.cut_offs.starts)
    unjudged = {
        status: {
            "slides": len(own := [sample for sample in samples if profiles[sample.name].status == status]),
            "abnormal": sum(not slides.is_normal(sample.label) for sample in own),
        }
        for status in ("inadequate", "unreadable")
    }
    cut_offs = judge_grades(names, *_arrays(screener, slides, judged, profiles), groups, grading) if judged else {}
    ungraded = sum(grading.grade(profiles[sample.name].evidence) is None for sample in judged)
    return {"slides": len(judged), "groups": len(set(groups)), "ungraded": ungraded, **unjudged, "cut_offs": cut_offs}
