"""The training job of every method: data in, a registered model and a report out."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cytoray import storage as files
from cytoray.data.dataset import Reading
from cytoray.methods import get_method
from cytoray.methods.classification import only_for_classifiers
from cytoray.methods.job import Job
from cytoray.methods.kind import Judged
from cytoray.recipes import flatten
from cytoray.tracking import server
from cytoray.tracking.runs import JOB, start_run, unfinished_run
from cytoray.workflows import inputs
from cytoray.workflows.fitting import fit, hire
from cytoray.workflows.folds import fold_datasets, pooled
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
    format: str | None = None,
    hierarchy: str | None = None,
    group_by: str | None = None,
    mpp: float | None = None,
    hold_out: str | None = None,
    fix_leaks: bool = False,
    labels: str | Path | None = None,
    add: Sequence[str | Path] = (),
    masks: str | Path | None = None,
    slides: str | Path | None = None,
    folds: int | None = None,
    quiet: bool = False,
) -> TrainingResult:
    """Trains, evaluates and registers a model. The arguments are the command's options; `settings` is `--set`.

    Runs on the cluster that this process is connected to or that RAY_ADDRESS names. Without one, a single worker
    trains in this process, and several on an embedded Ray.
    """
    with Display(quiet) as display, contextlib.ExitStack() as stack:
        chosen, on_gpus = get_method(method), partial(inputs.has_gpus, stack, display)
        only_for_classifiers(chosen.kind, folds=folds)
        root, folder, recipe_name, resolved, parent, default = inputs.begin(
            chosen, recipe, settings, seed, name, storage, out, on_gpus, display, job=("train", data)
        )
        reading = Reading(format, hierarchy, group_by, mpp, fix_leaks)
        extras = inputs.Extras(labels, add, masks, slides)
        dataset = inputs.split_data(chosen, parent, data, root, reading, hold_out, extras, stack, display)
        plan = chosen.plan(resolved, dataset)
        inputs.check_workers(workers, plan)
        parts = [] if folds is None else list(fold_datasets(dataset, folds))
        plans = [chosen.plan(resolved, part) for part in parts]
        inputs.describe(dataset, display)
        display.doing("Fetching the starting weights")
        job = Job.of(chosen, resolved, plan, dataset, seed, root)
        client = server.connect()

        team = hire(root, dataset.uri, workers, plan.batch_size, stack, display)
        display.say(f"{chosen.title}, recipe {recipe_name}, on {team.workers}")
        display.doing("Cutting tiles")
        store = plan.cut(dataset, f"{root}/tiles", team.write)

        name = name or inputs.default_name(method, dataset)
        title = f"{recipe_name} on {dataset.short_name}"
        graded = [(each.content, each.label, each.split) for each in dataset.slides.samples] if dataset.slides else []
        key = files.digest([recipe_name, resolved, seed, job.start, job.source, store, graded])
        tags = inputs.run_tags(job, dataset) | {JOB: key, "workers": team.workers.count}
        with start_run(client, name, title, tags, unfinished_run(client, name, key)) as run:
            default.keep()
            run.log_parameters({"recipe": recipe_name, "seed": seed, **flatten(resolved)})
            trained = fit(job, store, team, run, display)
            facts: dict[str, Any] = {"recipe": recipe_name, "workers": str(team.workers)}
            results: list[tuple[Judged, float]] = []
            for part, part_plan in zip(parts, plans, strict=True):
                display.say(f"Fold {len(results) + 1} of {folds}")
                fold = Job.of(chosen, resolved, part_plan, part, seed, root)
                scored = fit(fold, part_plan.cut(part, f"{root}/tiles", team.write), team, None, display)
                results.append((fold.judge(scored, "test"), fold.operating_point(scored)[0]))
            facts |= {"cross_validation": pooled(results)} if results else {}
            display.doing("Writing the report and registering the model")
            folder = folder or f"{root}/runs/{name}-{run.id[:8]}"
            result = publish(job, dataset, trained, run, name, folder, facts, display)
        default.forget()
        return result
