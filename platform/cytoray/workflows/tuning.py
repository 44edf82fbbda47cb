"""A tuning campaign: a search space in, a registered winner and a page out."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cytoray import storage as files
from cytoray.cluster.admission import nodes_for_trials
from cytoray.cluster.campaign import run_trials
from cytoray.cluster.connection import connected
from cytoray.cluster.tiles import write_parts
from cytoray.cluster.workers import size_trials
from cytoray.data.dataset import Reading
from cytoray.data.samples import Dataset
from cytoray.errors import UserError
from cytoray.methods import get_method
from cytoray.methods.base import Plan, Recipe
from cytoray.recipes import is_recipe_file, override, plain_settings
from cytoray.tracking import server
from cytoray.tracking.campaign import PostedRuns, campaign_runs
from cytoray.tracking.outbox import Outbox
from cytoray.tuning.sampling import propose
from cytoray.tuning.search import Search, Unfit
from cytoray.tuning.space import Budget, Space, read_space
from cytoray.tuning.study import Header, Study, Trial
from cytoray.tuning.work import Planner, TrialWork
from cytoray.workflows import inputs
from cytoray.workflows.progress import Display
from cytoray.workflows.trial_display import TrialDisplay
from cytoray.workflows.winner import Ending, TuningResult


def tune(
    space: str | Path,
    data: str | Path | None = None,
    *,
    trials: int | None = None,
    time: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    concurrent: int | None = None,
    workers: int = 1,
    gpus: float | None = None,
    reuse: bool = True,
    retry_failed: bool = False,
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
    quiet: bool = False,
) -> TuningResult:
    """Runs a campaign, or carries on with it, and registers its winner. The arguments are the command's options."""
    with Display(quiet) as display, contextlib.ExitStack() as stack:
        searched = read_space(str(space))
        searched = dataclasses.replace(searched, recipe=recipe or searched.recipe)
        budget = _budget(searched, trials, time)
        _check_resources(concurrent, gpus)
        method, changes = get_method(searched.method), searched.settings | dict(settings or {})
        on_gpus = partial(inputs.has_gpus, stack, display) if gpus is None else lambda: gpus > 0
        root, folder, recipe_name, base, parent, _ = inputs.begin(
            method, searched.recipe, changes, seed, name, storage, out, on_gpus, display, job=("tune", data)
        )
        reading = Reading(format, hierarchy, group_by, mpp, fix_leaks)
        extras = inputs.Extras(labels, add, masks, slides)
        dataset = inputs.split_data(method, parent, data, root, reading, hold_out, extras, stack, display)
        first_plan = method.plan(base, dataset)
        inputs.check_workers(workers, first_plan)
        inputs.describe(dataset, display)
        name = name or inputs.default_name(method.name, dataset)
        definition = _definition(searched, changes, base, dataset) | {"seed": seed, "reuse": reuse}
        place = f"{root}/studies/{name}/{searched.name}-{files.digest(definition)[:10]}"
        stack.enter_context(_alone(place))
        objectives = {objective: method.objectives[objective] for objective in searched.objectives}
        study = Study(place, Header(definition, recipe_name, plain_settings(base)), objectives)

        display.doing("Fetching the starting weights")
        cut = partial(Plan.cut, dataset=dataset, root=f"{root}/tiles", write=write_parts)
        apart = None if reuse else f"{place}/stages"
        choices = [example for parameter in searched.parameters for example in parameter.examples()]
        study.unmask([plain_settings(base), *choices])
        planner = Planner(method, override(base, study.header.base), dataset, seed, root, cut, apart)
        base_job = planner.job({})
        planner.check(searched)
        client = server.connect()
        if retry_failed:
            study.retry_failed()

        def prepare(trial: Trial) -> TrialWork:
            try:
                job = planner.job(trial.values, trial.number)
                inputs.check_workers(workers, job.plan)
            except UserError as error:
                raise Unfit(str(error)) from error
            trial.code = job.source
            return planner.work(job)

        display.doing("Starting Ray")
        stack.enter_context(connected())
        nodes = nodes_for_trials(root, dataset.uri, workers, concurrent, gpus, display.say)
        slots, team = size_trials(nodes, workers, concurrent, gpus)
        display.say(f"{method.title}, base recipe {study.header.recipe_name}; {slots} at a time, each on {team}")
        title = f"{searched.name} on {dataset.short_name}"
        runs = stack.enter_context(campaign_runs(client, name, title, study, inputs.run_tags(base_job, dataset)))
        runs.parent.log_data(dataset)
        runs.parent.log_parameters({"space": searched.name, "recipe": study.header.recipe_name, "seed": seed})
        runs.parent.log_parameters({"objective": ", ".join(objectives), "searched": ", ".join(searched.fields)})

        paper = plain_settings(method.recipes["paper"])
        outbox = stack.enter_context(Outbox(display.say))
        listeners = PostedRuns(runs, outbox), TrialDisplay(display, study, budget)
        search = Search(
            study, budget, slots, partial(propose, study, searched.parameters, paper, seed), prepare, listeners
        )
        ending = Ending(
            study, searched, planner, dataset, runs, folder or f"{root}/runs/{name}-{runs.parent.id[:8]}", display
        )
        if not (search.over and ending.judged):
            display.doing("Cutting tiles")
            planner.store(base_job)
            display.doing("Starting the workers")
            trained = run_trials(search, ending.work, team, slots, reuse)
            outbox.drain()
            if trained:
                ending.register(trained, name, str(team), first_plan.files)
        if search.exhausted:
            display.say(f"The space holds only {len(study.trials)} different recipes, and each has been tried.")
        return ending.report()


def _budget(space: Space, trials: int | None, time: str | None) -> Budget:
    budget = space.budget if trials is None and time is None else Budget.of(trials, time)
    if budget == Budget():
        raise UserError(f"{space.name} has no budget. Pass --trials or --time, or add `budget: {{trials: 30}}`.")
    return budget


def _check_resources(concurrent: int | None, gpus: float | None) -> None:
    if concurrent is not None and not 1 <= concurrent <= 1000:
        raise UserError("--concurrent must be from 1 to 1000.")
    if gpus is not None and not (gpus == 0 or 0.01 <= gpus <= 1):
        raise UserError("--gpus is each worker's share of a GPU: 0, or from 0.01 to 1. For several, add --workers.")


def _definition(space: Space, changes: Mapping[str, Any], base: Recipe, dataset: Dataset) -> dict[str, Any]:
    """All that makes a study the same study. The budget and the hardware do not."""
    recipe = files.read_text(space.recipe) if space.recipe and is_recipe_file(space.recipe) else space.recipe
    parameters = [dataclasses.asdict(parameter) for parameter in space.parameters]
    weights = [value for value in plain_settings(base).values() if str(value).endswith(".safetensors")]
    return {
        "data": inputs.data_key(dataset),
        "weights": [files.digest(files.read_bytes(uri)) for uri in weights],
        "method": space.method,
        "recipe": recipe,
        "settings": dict(changes),
        "objectives": space.objectives,
        "parameters": parameters,
    }


@contextlib.contextmanager
def _alone(study: str) -> Iterator[None]:
    """The system frees the lock when its holder dies."""
    try:
        lock = FileLock(files.home() / "locks" / f"{files.digest(study)}.lock").acquire(blocking=False)
    except Timeout:
        raise UserError("This campaign is already running. Wait for it, or pass another --name.") from None
    with lock:
        yield
