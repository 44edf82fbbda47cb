"""The end of a campaign: its winner is scored on test beside the base recipe, once, and registered."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from cytoray import storage
from cytoray.data.samples import Dataset
from cytoray.errors import UserError, some
from cytoray.evaluation.intervals import paired_differences
from cytoray.methods import get_method
from cytoray.methods.job import Trained
from cytoray.reports import markdown, wording
from cytoray.reports.campaign import campaign_files
from cytoray.tracking import registry, server
from cytoray.tracking.campaign import CampaignRuns
from cytoray.tracking.runs import resume_run
from cytoray.tuning.space import Space
from cytoray.tuning.study import Study, Trial
from cytoray.tuning.work import FinalWork, Planner
from cytoray.workflows.choose_recipe import recipe_file
from cytoray.workflows.output import write_files
from cytoray.workflows.progress import Display
from cytoray.workflows.publishing import publish


@dataclass(frozen=True)
class TuningResult:
    model: str
    """The URI of the winner's version."""
    verdict: str
    """Whether the winner beats the base recipe by more than noise."""
    winner: Trial
    trials: list[Trial]
    summary: dict[str, Any]
    """As in `campaign.json`."""
    recipe: str
    """The file that `--recipe` takes."""
    out: str
    registry: str


@dataclass(frozen=True)
class Ending:
    study: Study
    space: Space
    planner: Planner
    dataset: Dataset
    runs: CampaignRuns
    folder: str
    display: Display

    @property
    def winner(self) -> Trial:
        if not (ranked := self.study.ranked()):
            causes = some(list(dict.fromkeys(trial.cause for trial in self.study.trials)), separator="\n")
            raise UserError(f"None of the {len(self.study.trials)} trials finished. Their causes:\n{causes}")
        return ranked[0]

    @property
    def judged(self) -> bool:
        return str(self.winner.number) in self.study.header.verdicts

    def work(self) -> FinalWork | None:
        """None if the test split has judged this winner before."""
        if self.judged:
            return None
        self.display.doing(f"Scoring the winner, trial {self.winner.number}, on the test images")
        jobs = [self.planner.job(self.winner.values, self.winner.number)]
        if not (self.study.is_base(self.winner) or self._base_failure()):
            jobs.append(self.planner.job({}, next((t.number for t in self.study.trials if self.study.is_base(t)), 0)))
        return FinalWork(jobs, [self.planner.store(job) for job in jobs])

    def register(self, trained: list[Trained], name: str, workers: str, plan_files: dict[str, bytes]) -> None:
        self.display.doing("Registering the winner")
        winner, comparison = self.winner, None
        job = self.planner.job(winner.values)
        job = dataclasses.replace(job, plan=dataclasses.replace(job.plan, files=plan_files))
        if len(trained) > 1:
            measures = job.measure(trained[0], "test"), self.planner.job({}).measure(trained[1], "test")
            comparison = paired_differences(*measures, [sample.group for sample in job.held_out["test"]])
        facts = {"recipe": f"{self.space.name}, trial {winner.number}", "workers": workers}
        with resume_run(self.runs.run_of(winner)) as run:
            published = publish(job, self.dataset, trained[0], run, name, f"{self.folder}/winner", facts, self.display)
        self.study.header.verdicts[str(winner.number)] = {
            "model": published.model,
            "champion": published.verdict,
            "val": published.metrics["val"],
            "test": published.metrics["test"],
            "base_failure": self._base_failure(),
            "comparison": comparison,
            "notes": [note for note in published.metrics["notes"] if not note.startswith(wording.REUSED)],
        }
        self.study.save()

    def report(self) -> TuningResult:
        self.display.doing("Writing the report")
        winner, summary, parent = self.winner, self._summary(), self.runs.parent
        files = campaign_files(get_method(self.space.method).title, summary, self.study, self.space)
        recipes = {f"recipes/trial-{t.number}.yaml": t for t in self.study.front() if len(self.space.objectives) > 1}
        for name, trial in {"recipe.yaml": winner, **recipes}.items():
            files[name] = recipe_file(self.planner.recipe(trial.values))
        files["campaign.json"] = storage.to_json(summary)
        write_files(self.folder, files)
        write_files(f"{self.folder}/winner", self.runs.run_of(winner).files())  # The folder may be a new one.
        parent.log_files(files)
        parent.log_tags({"model": summary["model"], "winner": winner.number, "verdict": summary["verdict"]})
        report, model = parent.link("report.html"), registry.link(summary["model"])
        parent.describe(
            f"[Report]({report}), [trial {winner.number}]({self.runs.run_of(winner).link()}), which won, "
            f"and [its model]({model}).\n\n{markdown.text(summary['verdict'], 1000)}"
        )
        parent.log_metrics({f"val_{key}": value for key, value in winner.metrics.items()}, len(self.study.trials))
        return TuningResult(
            summary["model"], summary["verdict"], winner, self.study.trials, summary, f"{self.folder}/recipe.yaml",
            self.folder, server.shown_uri(),
        )  # fmt: skip

    def _base_failure(self) -> str | None:
        return next((trial.cause for trial in self.study.having("failed") if self.study.is_base(trial)), None)

    def _summary(self) -> dict[str, Any]:
        study, winner, synthetic = self.study, self.winner, self.dataset.synthetic
        stored, objective = study.header.verdicts[str(winner.number)], self.space.objectives[0]
        notes = list(stored["notes"])
        if (looks := len(study.header.verdicts)) > 1:
            notes.append(
                f"The campaign was extended, and the test split has now judged {looks} of its winners. "
                "Extending it until a verdict pleases would make that verdict worthless."
            )
        if len({trial.code for trial in study.having("finished")}) > 1:
            notes.append(
                "Different versions of cytoray ran these trials, so they may not compare. A new --name starts anew."
            )
        return {
            "format": 1,
            "space": self.space.name,
            "study": study.folder,
            "run": self.runs.parent.id,
            "data": self.dataset.uri,
            "synthetic": synthetic,
            "base_recipe": study.header.recipe_name,
            "objectives": self.space.objectives,
            "trials": {state: len(study.having(state)) for state in ("finished", "stopped", "failed")},
            "seconds": study.header.seconds,
            "concurrent": study.header.concurrent,
            "winner": {"number": winner.number, "values": winner.values, "val": winner.metrics},
            "front": [trial.number for trial in study.front()],
            **stored,
            "verdict": wording.tuning_verdict(stored, objective, study.objectives[objective].sign, synthetic),
            "notes": notes,
        }
