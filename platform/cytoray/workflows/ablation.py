"""A paper's ablation table: each row is a training job that registers nothing."""

import contextlib
import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cytoray import storage as files
from cytoray.data.dataset import Reading
from cytoray.errors import Diverged, UserError
from cytoray.evaluation.intervals import mcnemar, paired_differences
from cytoray.methods import get_method
from cytoray.methods.base import Method, Recipe
from cytoray.methods.job import Job, Trained
from cytoray.recipes import flatten, override
from cytoray.reports import ablation as tables
from cytoray.reports import wording
from cytoray.tracking import server
from cytoray.tracking.runs import JOB, Run, last_run, start_run
from cytoray.tuning.work import Planner
from cytoray.workflows import inputs
from cytoray.workflows.fitting import Team, fit, hire
from cytoray.workflows.output import write_files
from cytoray.workflows.progress import Display
from cytoray.workflows.recording import headline_metrics, measure, record

Changes = Mapping[str, Any]


@dataclass(frozen=True)
class AblationResult:
    summary: dict[str, Any]
    """As in `ablation.json`. The first of its `rows` is the full method."""
    out: str
    registry: str


def ablate(
    method: str,
    data: str | Path | None = None,
    *,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    rows: Sequence[str] = (),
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
    quiet: bool = False,
) -> AblationResult:
    """Runs a method's ablation table, or carries on with it. The arguments are the command's options."""
    with Display(quiet) as display, contextlib.ExitStack() as stack:
        chosen, on_gpus = get_method(method), partial(inputs.has_gpus, stack, display)
        root, folder, recipe_name, base, encoder, default = inputs.begin(
            chosen, recipe, settings, seed, name, storage, out, on_gpus, display, job=("ablate", data)
        )
        base, changes, notes = choose_rows(chosen, base, rows)

        reading, extras = Reading(format, hierarchy, group_by, mpp, fix_leaks), inputs.Extras(labels, add, masks)
        dataset = inputs.split_data(chosen, encoder, data, root, reading, hold_out, extras, stack, display)
        inputs.check_workers(workers, chosen.plan(base, dataset))
        inputs.describe(dataset, display)
        display.doing("Fetching the starting weights")
        planner = Planner(
            chosen, base, dataset, seed, root, lambda plan: plan.cut(dataset, f"{root}/tiles", team.write)
        )
        jobs = {row: planner.job(dict(values)) for row, values in changes.items()}
        full, client = next(iter(jobs.values())), server.connect()
        team = hire(root, dataset.uri, workers, min(job.plan.batch_size for job in jobs.values()), stack, display)
        display.say(f"{chosen.title}, recipe {recipe_name}, {len(jobs)} rows, on {team.workers}")
        display.doing("Cutting tiles")

        name = name or inputs.default_name(method, dataset)
        key = files.digest(
            ["ablate", base, seed, full.start, full.source, planner.store(full), inputs.data_key(dataset)]
        )
        title = f"ablation of {recipe_name} on {dataset.short_name}"
        tags = inputs.run_tags(full, dataset)
        with start_run(client, name, title, tags | {JOB: key}, last_run(client, name, key)[0]) as parent:
            default.keep()
            parent.log_parameters({"seed": seed, **flatten(base)})
            parent.log_data(dataset)
            folder = folder or f"{root}/runs/{name}-{parent.id[:8]}"
            table = _Table(planner, jobs, changes, team, parent, name, recipe_name, folder, display)
            found = table.run_all()
            summary = {
                "format": 1,
                "method": method,
                "recipe": recipe_name,
                "run": parent.id,
                "data": dataset.uri,
                "synthetic": dataset.synthetic,
                "metrics": headline_metrics(chosen),
                "rows": found,
                "notes": [*notes, *table.notes, *wording.few_groups(found[0]["test"])],
            }
            written = {
                "ablation.json": files.to_json(summary),
                "ablation.md": tables.as_markdown(summary, as_file=True).encode(),
            }
            write_files(folder, written)
            parent.log_files(written)
            parent.describe(tables.as_markdown(summary))
        default.forget()
        return AblationResult(summary, folder, server.shown_uri())


def choose_rows(method: Method, base: Recipe, asked: Sequence[str]) -> tuple[Recipe, dict[str, Changes], list[str]]:
    """The full method's recipe, what each row changes in it, and notes."""
    if not method.ablations:
        raise UserError(f"{method.title} declares no ablations.")
    if unknown := [row for row in asked if row not in method.ablations]:
        raise UserError(f"{method.title} has no row {unknown[0]}. Choose from: {', '.join(method.ablations)}.")
    (first, switches), *others = method.ablations.items()
    full = override(base, switches)
    forced = {name: value for name, value in switches.items() if flatten(base)[name] != value}
    notes = [f"Row {first} is the full method, and so has {wording.trial_settings(forced)}."] * bool(forced)
    rows: dict[str, Changes] = {first: {}}
    for row, changes in others:
        if asked and row not in asked:
            continue
        if override(full, changes) == full:
            notes.append(f"Row {row} is left out, since in this recipe it is the same as {first}.")
        else:
            rows[row] = {name: value for name, value in changes.items() if flatten(full)[name] != value}
    return full, rows, notes


@dataclass
class _Table:
    """A row's run is its record: one that has finished is read back, and neither trained nor scored again."""

    planner: Planner
    jobs: dict[str, Job]
    changes: dict[str, Changes]
    team: Team
    parent: Run
    experiment: str
    recipe: str
    folder: str
    display: Display
    notes: list[str] = field(default_factory=list)
    _full: Trained | None = None

    def run_all(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for number, row in enumerate(self.jobs, start=1):
            self.display.say(f"Row {row} ({number} of {len(self.jobs)})")
            try:
                written = self._files_of(row)
            except Diverged as error:
                if not rows:
                    raise
                self.notes.append(f"Row {row} failed. {error}")
                continue
            write_files(f"{self.folder}/{re.sub(r'\W+', '-', row)}", written)
            metrics = json.loads(written["metrics.json"])
            reused = [stage["name"] for stage in metrics["stages"] if stage["reused"]]
            rows.append({**metrics["ablation"], "reused": reused, **{k: metrics[k] for k in ("run", "val", "test")}})
        return rows

    def _files_of(self, row: str) -> dict[str, bytes]:
        client, job, key = self.parent.client, self.jobs[row], files.digest([self.parent.id, row])
        earlier, has_finished = last_run(client, self.experiment, key)
        if earlier and has_finished:
            return Run(client, earlier).files()
        dataset = self.planner.dataset
        tags = inputs.run_tags(job, dataset) | {JOB: key, "ablation.row": row}
        title = f"{row}: {wording.trial_settings(self.changes[row]) if self.changes[row] else 'the full method'}"
        with start_run(client, self.experiment, title, tags, earlier) as run:
            run.log_parameters({"seed": job.seed, **flatten(job.recipe)})
            started = time.monotonic()
            trained = fit(job, self.planner.store(job), self.team, run, self.display)
            own = {"name": row, "changes": dict(self.changes[row]), "seconds": time.monotonic() - started}
            own |= self._paired(job, trained)
            facts = {"recipe": f"{self.recipe}, row {row}", "workers": str(self.team.workers), "ablation": own}
            self.display.doing("Writing the row's report")
            return record(job, dataset, trained, run, *measure(job, dataset, trained, run, facts))

    def _paired(self, job: Job, trained: Trained) -> dict[str, Any]:
        full = next(iter(self.jobs.values()))
        if job is full:
            self._full = trained
            return {"difference": {}, "mcnemar_p": None}
        # After a restart, the full method's stages are stored but its answers are not.
        self._full = self._full or fit(full, self.planner.store(full), self.team, None, self.display)
        pairs = (job, trained), (full, self._full)
        ours, theirs = (each.measure(result, "test") for each, result in pairs)
        hits = (each.judge(result, "test").hits(each.operating_point(result)[0]) for each, result in pairs)
        groups = [sample.group for sample in job.held_out["test"]]
        return {"difference": paired_differences(ours, theirs, groups), "mcnemar_p": mcnemar(*hits)}
