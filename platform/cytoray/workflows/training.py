"""The training job of every method: data in, a registered model and a report out."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from cytoray import storage as files
from cytoray.cluster.connection import cluster_exists, connected
from cytoray.cluster.tiles import write_parts
from cytoray.cluster.trainer import run_on_workers
from cytoray.cluster.workers import Workers, node_resources, size_workers
from cytoray.data.dataset import open_dataset
from cytoray.data.samples import Dataset
from cytoray.data.splits import assign_splits
from cytoray.data.synthetic import ensure_smears
from cytoray.data.tile_store import TileStore, build_store
from cytoray.errors import UserError
from cytoray.methods import get_method
from cytoray.methods.job import Job, Trained
from cytoray.methods.trained import check_mpp
from cytoray.recipes import flatten
from cytoray.tracking import registry, server
from cytoray.tracking.runs import Run, start_run
from cytoray.training.task import Progress
from cytoray.workflows.choose_recipe import choose_recipe
from cytoray.workflows.output import output_folder
from cytoray.workflows.progress import Display
from cytoray.workflows.publishing import TrainingResult, publish


def train(
    method: str,
    data: str | Path | None = None,
    *,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    seed: int = 0,
    name: str | None = None,
    out: str | Path | None = None,
    storage: str | Path | None = None,
    hierarchy: str | None = None,
    group_by: str | None = None,
    mpp: float | None = None,
    quiet: bool = False,
) -> TrainingResult:
    """Trains, evaluates and registers a model. The arguments are the command's options; `settings` is `--set`.

    Runs on the cluster that this process is connected to or that RAY_ADDRESS names, else on an embedded one.
    """
    with Display(quiet) as display, contextlib.ExitStack() as stack:

        def has_gpus() -> bool:
            if not cluster_exists():
                return torch.cuda.is_available()
            stack.enter_context(connected())
            return any(node.get("GPU") for node in node_resources())

        chosen = get_method(method)
        recipe_name, resolved = choose_recipe(chosen, recipe, settings or {}, has_gpus)
        _check_options(name, seed, mpp)
        root = output_folder(files.home() if storage is None else storage)
        folder = None if out is None else output_folder(out)

        display.doing("Drawing synthetic smears" if data is None else "Reading the data")
        dataset = open_dataset(ensure_smears(f"{root}/synthetic") if data is None else str(data), hierarchy, group_by)
        dataset.mpp = mpp or dataset.mpp
        assign_splits(dataset, f"{root}/splits")
        plan = chosen.plan(resolved, dataset)
        batch_size = min(stage.schedule.batch_size for stage in plan.stages)
        if workers is not None and not 1 <= workers <= batch_size:
            raise UserError(
                f"--workers must be from 1 to the batch size, {batch_size}. Change it, or raise batch_size."
            )
        display.say(_describe(dataset))
        for note in dataset.notes:
            display.say(f"Note: {note}")
        display.doing("Fetching the starting weights")
        job = Job.of(chosen, resolved, plan, dataset, seed, root)
        client = server.connect()

        display.doing("Starting Ray")
        stack.enter_context(connected())
        team = size_workers(node_resources(), workers, batch_size)
        display.say(f"{chosen.title}, recipe {recipe_name}, on {team}")
        display.doing("Cutting tiles")
        store = build_store(dataset, plan.tiling, f"{root}/tiles", write_parts)

        name = name or (f"{method}-synthetic" if dataset.synthetic else method)
        source = "synthetic" if dataset.synthetic else dataset.uri.rpartition("/")[2]
        with start_run(client, name, f"{recipe_name} on {source}") as run:
            run.log_parameters({"recipe": recipe_name, "seed": seed, "workers": team.count, **flatten(resolved)})
            run.log_tags({"method": method, "code.hash": job.source, "synthetic": dataset.synthetic})
            run.log_tags({"data.uri": dataset.uri, "data.fingerprint": dataset.fingerprint()})
            trained, history = _fit(job, store, team, run, display)
            display.doing("Writing the report and registering the model")
            facts = {"recipe": recipe_name, "workers": str(team)}
            return publish(
                job, dataset, trained, history, run, name, folder or f"{root}/runs/{name}-{run.id[:8]}", facts
            )


def _check_options(name: str | None, seed: int, mpp: float | None) -> None:
    if name is not None:
        registry.check_name(name)
    if not 0 <= seed < 2**32:
        raise UserError(f"--seed must be from 0 to {2**32 - 1}.")
    if mpp is not None:
        check_mpp(mpp)


def _describe(dataset: Dataset) -> str:
    described = dataset.describe()
    splits = ", ".join(f"{part['images']} {split}" for split, part in described["splits"].items())
    kind = "synthetic images" if dataset.synthetic else "images"
    return (
        f"{described['images']:,} {kind} in {described['groups']:,} groups ({splits}), {described['objects']:,} cells"
    )


def _fit(job: Job, store: TileStore, team: Workers, run: Run, display: Display) -> tuple[Trained, list[Progress]]:
    steps = {stage.name: stage.schedule.total_steps(store.tiles["train"]) for stage in job.plan.stages}
    history: list[Progress] = []

    def report(progress: Progress) -> None:
        history.append(progress)
        run.log_metrics({f"{progress.stage}/{key}": value for key, value in progress.metrics.items()}, progress.step)
        done = sum(list(steps.values())[: list(steps).index(progress.stage)]) + progress.step
        if progress.metrics:
            detail = f"loss {progress.metrics['loss']:.2f}, {progress.metrics['images_per_second']:.0f} images/s"
            display.advance(f"Training {progress.stage}", done, sum(steps.values()), detail)
        if done == sum(steps.values()):
            display.doing("Scoring the validation and test images")

    display.doing(f"Waiting for {team}")
    return run_on_workers(job, store, team, report), history
