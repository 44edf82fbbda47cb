"""What training and tuning both do before either needs Ray."""

import contextlib
from pathlib import Path
from typing import Any

import torch

from cytoray.cluster.connection import cluster_exists, connected
from cytoray.cluster.workers import node_resources
from cytoray.data.cells import relabel
from cytoray.data.dataset import Reading, open_dataset
from cytoray.data.samples import Dataset
from cytoray.data.splits import assign_splits, hold_out, ledger_of
from cytoray.data.synthetic import ensure_smears
from cytoray.errors import UserError
from cytoray.methods.base import Plan
from cytoray.methods.classification import only_for_classifiers
from cytoray.methods.job import Job
from cytoray.methods.kind import Kind
from cytoray.tracking import registry
from cytoray.workflows.lineage import Parent, keep_unseen
from cytoray.workflows.preparation import as_fields
from cytoray.workflows.progress import Display


def has_gpus(stack: contextlib.ExitStack) -> bool:
    """Joins the cluster, if there is one, for as long as the stack lasts."""
    if not cluster_exists():
        return torch.cuda.is_available()
    stack.enter_context(connected())
    return any(node.get("GPU") for node in node_resources())


def check_options(name: str | None, seed: int) -> None:
    if name is not None:
        registry.check_name(name)
    if not 0 <= seed < 2**32:
        raise UserError(f"--seed must be from 0 to {2**32 - 1}.")


def check_workers(workers: int | None, plan: Plan) -> None:
    if workers is not None and not 1 <= workers <= plan.batch_size:
        raise UserError(
            f"--workers must be from 1 to the batch size, {plan.batch_size}. Change it, or raise batch_size."
        )


def split_data(
    kind: Kind[Any],
    parent: Parent | None,
    data: str | Path | None,
    root: str,
    reading: Reading,
    held_out: str | None,
    labels: str | Path | None,
    stack: contextlib.ExitStack,
    display: Display,
) -> Dataset:
    """Slides are split before they are cut, so that a mistake costs no time."""
    only_for_classifiers(kind, labels=labels)
    display.doing("Drawing synthetic smears" if data is None else "Reading the data")
    dataset = open_dataset(ensure_smears(f"{root}/synthetic") if data is None else str(data), reading)
    kind.select(dataset)
    if held_out is not None:
        hold_out(dataset, held_out)
    assign_splits(dataset, ledger_of(root, held_out), seen=parent.trained_on if parent else ())
    if parent:
        keep_unseen(dataset, parent)
    dataset = as_fields(dataset, root, stack, display)
    kind.arrange(dataset)
    if labels is not None:
        relabel(dataset, str(labels))
    return dataset


def describe(dataset: Dataset, display: Display) -> None:
    counts = dataset.describe()
    splits = ", ".join(f"{part['images']} {split}" for split, part in counts["splits"].items())
    kind = "synthetic images" if dataset.synthetic else "images"
    display.say(f"{counts['images']:,} {kind} in {counts['groups']:,} groups ({splits}), {counts['objects']:,} objects")
    for note in dataset.notes:
        display.say(f"Note: {note}")


def default_name(method: str, dataset: Dataset) -> str:
    return f"{method}-synthetic" if dataset.synthetic else method


def short_name(dataset: Dataset) -> str:
    return "synthetic" if dataset.synthetic else dataset.uri.rpartition("/")[2]


def run_tags(job: Job, dataset: Dataset) -> dict[str, Any]:
    return {
        "method": job.method,
        "code.hash": job.source,
        "synthetic": dataset.synthetic,
        "data.uri": dataset.uri,
        "data.fingerprint": dataset.fingerprint(),
        **({"encoder": dataset.parent[0]} if dataset.parent else {}),
    }
