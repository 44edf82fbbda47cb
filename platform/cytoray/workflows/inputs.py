"""What training and tuning both do before either needs Ray."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from cytoray import storage
from cytoray.cluster.admission import offers_gpus
from cytoray.cluster.connection import connected
from cytoray.cluster.environment import cluster_exists
from cytoray.data.additions import absorb, open_additions
from cytoray.data.cells import relabel
from cytoray.data.dataset import Reading, open_dataset
from cytoray.data.groups import identities_of, relate, without_groups
from cytoray.data.samples import SPLITS, Dataset
from cytoray.data.splits import assign_splits, hold_out, is_held_out, ledger_of, remember_splits, train_only
from cytoray.data.synthetic import ensure_smears
from cytoray.errors import UserError, counted
from cytoray.methods.base import Method, Plan, Recipe
from cytoray.methods.classification import only_for_classifiers
from cytoray.methods.job import Job
from cytoray.methods.kind import Locating
from cytoray.tracking import registry
from cytoray.workflows.choose_recipe import DefaultRecipe, choose_recipe
from cytoray.workflows.grading import slides_to_fit
from cytoray.workflows.leases import in_use
from cytoray.workflows.lineage import Parent, adopt_encoder, keep_unseen
from cytoray.workflows.output import output_folder
from cytoray.workflows.preparation import as_fields
from cytoray.workflows.progress import Display


@dataclass(frozen=True)
class Extras:
    """What a job may be given beside its data."""

    labels: str | Path | None = None
    add: Sequence[str | Path] = ()
    masks: str | Path | None = None
    slides: str | Path | None = None


class Start(NamedTuple):
    """What a job's options come to, before it reads any data."""

    root: str
    out: str | None
    recipe_name: str
    recipe: Recipe
    parent: Parent | None
    default: DefaultRecipe


def begin(
    method: Method,
    recipe: str | None,
    settings: Mapping[str, Any] | None,
    seed: int,
    name: str | None,
    root: str | Path | None,
    out: str | Path | None,
    on_gpus: Callable[[], bool],
    display: Display,
    *,
    job: tuple[str, str | Path | None],
) -> Start:
    """`job` is the command and its data, by which a job that has begun is known again."""
    if name is not None:
        registry.check_name(name)
    if not 0 <= seed < 2**32:
        raise UserError(f"--seed must be from 0 to {2**32 - 1}.")
    root, (command, data) = output_folder(storage.home() if root is None else root), job
    asked = [command, method.name, data and storage.absolute(data), recipe, str(settings or {}), seed, name]
    default = DefaultRecipe(root, asked, on_gpus, display.say)
    recipe_name, chosen = choose_recipe(method, recipe, settings or {}, default.is_large)
    folder = None if out is None else output_folder(out)
    return Start(root, folder, recipe_name, *adopt_encoder(chosen, root), default)


def has_gpus(stack: contextlib.ExitStack, display: Display) -> bool:
    """Joins the cluster, if there is one, for as long as the stack lasts."""
    if not cluster_exists():
        return torch.cuda.is_available()
    stack.enter_context(connected())
    return offers_gpus(display.say)


def check_workers(workers: int | None, plan: Plan) -> None:
    if workers is not None and not 1 <= workers <= plan.batch_size:
        raise UserError(
            f"--workers must be from 1 to the batch size, {plan.batch_size}. Change it, or raise batch_size."
        )


def split_data(
    method: Method,
    parent: Parent | None,
    data: str | Path | None,
    root: str,
    reading: Reading,
    held_out: str | None,
    extras: Extras,
    stack: contextlib.ExitStack,
    display: Display,
) -> Dataset:
    """Slides are split before they are cut, so that a mistake costs no time."""
    kind, ledger = method.kind, ledger_of(root, held_out)
    only_for_classifiers(kind, labels=extras.labels)
    if extras.masks is not None and not method.segments:
        raise UserError("--masks is for slide-profile. Leave it out.")
    if extras.slides is not None and not isinstance(kind, Locating):
        raise UserError("--slides is for the models that screen slides, and not for cell classifiers. Leave it out.")
    stack.enter_context(in_use(root, display.say))
    display.doing("Drawing synthetic smears" if data is None else "Reading the data")
    dataset = open_dataset(ensure_smears(f"{root}/synthetic") if data is None else str(data), reading)
    tables = [extras.add] if isinstance(extras.add, str | Path) else extras.add
    additions = open_additions(map(str, tables), dataset, reading.group_by)
    kind.select(dataset)
    if held_out is not None:
        hold_out(dataset, held_out)
    assign_splits(dataset, ledger, seen=parent.trained_on if parent else ())
    if parent:
        keep_unseen(dataset, parent)
    _add_to_training(dataset, additions, ledger, held_out)
    masks = None if extras.masks is None else _split_masks(str(extras.masks), dataset, root, reading, held_out)
    if extras.slides is not None:
        others = [each for part in (*additions, masks) if part for each in part.part("train")]
        dataset.slides = slides_to_fit(str(extras.slides), reading, dataset, others, held_out)
    dataset = as_fields(dataset, root, stack, display)
    for added in additions:
        dataset.samples += as_fields(added, root, stack, display, dataset.mpp).samples if added.samples else []
    dataset.masks = masks and as_fields(masks, root, stack, display)
    kind.arrange(dataset)
    if extras.labels is not None:
        relabel(dataset, str(extras.labels))
    return dataset


def _add_to_training(dataset: Dataset, additions: list[Dataset], ledger: str, held_out: str | None) -> None:
    """Cells of an image that training has already go into that. `additions` keep the other images."""
    training = dataset.part("train")
    for added in additions:
        left_out = train_only(added, ledger, held_out)
        dataset.notes += counted("Added cells are not used on images of the validation and test groups", left_out)
        dataset.notes.append(f"--add gives training {sum(added.class_counts().values()):,} labelled cells.")
        absorb(training, added)
        training += added.samples


def _split_masks(uri: str, dataset: Dataset, root: str, reading: Reading, held_out: str | None) -> Dataset:
    """Their own scale goes before --mpp, which is the cells'. No group is on two sides, here and there."""
    uri = ensure_smears(f"{root}/synthetic") if uri == "synthetic" else uri
    masks = open_dataset(uri, Reading(fix_leaks=reading.fix_leaks))
    if masks.samples[0].mpp is None:
        if reading.mpp is None:
            raise UserError(f"--masks {uri} states no scale. Give it in a manifest's column mpp, or with --mpp.")
        masks = open_dataset(uri, Reading(mpp=reading.mpp, fix_leaks=reading.fix_leaks))
    relate(masks, dataset, reading.group_by)
    masks.samples = without_groups(
        masks.samples, identities_of(each for each in masks.samples if is_held_out(each, held_out))
    )
    assign_splits(masks, ledger := ledger_of(root, held_out), remember=False)
    sides = {split: identities_of(each for each in dataset.samples if each.split != split) for split in SPLITS}
    masks.samples = [each for split in SPLITS for each in without_groups(masks.part(split), sides[split])]
    remember_splits(masks, ledger)
    return masks


def describe(dataset: Dataset, display: Display) -> None:
    counts = dataset.describe()
    splits = ", ".join(f"{part['images']} {split}" for split, part in counts["splits"].items())
    kind = "synthetic images" if dataset.synthetic else "images"
    display.say(f"{counts['images']:,} {kind} in {counts['groups']:,} groups ({splits}), {counts['objects']:,} objects")
    for note in dataset.notes:
        display.say(f"Note: {note}")


def data_key(dataset: Dataset) -> str:
    """Changes with all that a score or its interval depends on."""
    groups = [(sample.group, sample.label) for sample in dataset.samples]
    return storage.digest([dataset.fingerprint(), dataset.hierarchy.classes, dataset.mpp, groups])


def default_name(method: str, dataset: Dataset) -> str:
    return f"{method}-synthetic" if dataset.synthetic else method


def run_tags(job: Job, dataset: Dataset) -> dict[str, Any]:
    return {
        "method": job.method,
        "code.hash": job.source,
        "synthetic": dataset.synthetic,
        "data.uri": dataset.uri,
        "data.fingerprint": dataset.fingerprint(),
        **({"encoder": dataset.parent[0]} if dataset.parent else {}),
    }
