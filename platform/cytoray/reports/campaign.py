"""A campaign's page, and its table of trials."""

from collections.abc import Mapping
from typing import Any

from cytoray.data.tables import format_table
from cytoray.reports import campaign_figures
from cytoray.reports.page import render
from cytoray.tuning.importance import importance
from cytoray.tuning.space import Space
from cytoray.tuning.study import Study


def campaign_files(title: str, summary: Mapping[str, Any], study: Study, space: Space) -> dict[str, bytes]:
    caption = "SYNTHETIC DATA. " * summary["synthetic"] + "Validation"
    charts = {f"history_{name}": campaign_figures.history(study, name, caption) for name in study.objectives}
    if len(study.objectives) > 1:
        charts["pareto"] = campaign_figures.pareto(study, caption)
    explained = {name: importance(study, space.fields, name) for name in study.objectives}
    for name, found in explained.items():
        if found:
            charts[f"importance_{name}"] = campaign_figures.importance(found, name, caption)
    slices = {
        f"slice_{name}_{field}": campaign_figures.slice_of(study, parameter, field, name, caption)
        for name in study.objectives
        for parameter in space.parameters
        for field in parameter.fields
    }
    page = render(
        "campaign.html", title=f"{title}: {space.name}", summary=summary, study=study, fields=space.fields,
        charts=charts, slices=slices, explained=explained,
    )  # fmt: skip
    return {
        "report.html": page,
        "trials.csv": _table(study, space),
        **{f"figures/{name}.png": chart for name, chart in (charts | slices).items()},
    }


def _table(study: Study, space: Space) -> bytes:
    metrics = list(study.ranked()[0].metrics)
    rows = [
        [
            trial.number,
            trial.state,
            *((study.header.base | trial.values)[field] for field in space.fields),
            *(trial.metrics.get(name, "") for name in metrics),
            round(trial.seconds, 1),
            " ".join(trial.reused),
            trial.cause,
        ]
        for trial in study.trials
    ]
    return format_table(
        ["trial", "state", *space.fields, *(f"val_{name}" for name in metrics), "seconds", "reused", "cause"], rows
    )
