"""A campaign's charts, as PNG."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from cytoray.reports.figures import COLOURS, as_png, new_axes, plain
from cytoray.reports.wording import metric_name, setting
from cytoray.tuning.importance import Importance
from cytoray.tuning.parameters import Choice, Parameter, Range
from cytoray.tuning.study import Study, Trial


def history(study: Study, objective: str, caption: str) -> bytes:
    axes = new_axes("History", caption)
    finished, sign = study.having("finished"), study.objectives[objective].sign
    best = sign * np.maximum.accumulate([sign * trial.metrics[objective] for trial in finished])
    axes.step([trial.number for trial in finished], best, where="post", color="grey", label="Best so far")
    _trials(axes, study, lambda trial: trial.number, objective)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _finished(axes, "Trial", objective)


def pareto(study: Study, caption: str) -> bytes:
    axes, front = new_axes("Pareto front", caption), study.front()
    first, second = study.objectives
    points = np.array([[trial.metrics[second], trial.metrics[first]] for trial in front])
    axes.step(*points.T, "-", where="pre", color="grey", label="Front")
    _trials(axes, study, lambda trial: trial.metrics.get(second), first)
    for trial, point in zip(front, points, strict=True):
        axes.annotate(str(trial.number), (point[0], point[1]), (5, 5), textcoords="offset points", fontsize="small")
    return _finished(axes, metric_name(second), first)


def importance(found: Importance, objective: str, caption: str) -> bytes:
    title = f"Importance for {metric_name(objective)}"
    axes = new_axes(title, f"{caption}. Together they predict {found.explained:.0%} of the variance")
    names = sorted(found.shares, key=found.shares.__getitem__)
    axes.barh(names, [found.shares[name] for name in names], 0.6, color=COLOURS[0])
    axes.set(xlabel="Share of a random forest's fit", xlim=(0, 1))
    return as_png(axes)


def slice_of(study: Study, parameter: Parameter, field: str, objective: str, caption: str) -> bytes:
    axes = new_axes(field, caption, (4.6, 3.4))
    options = parameter.options if isinstance(parameter, Choice) else None

    def place(trial: Trial) -> Any:
        values = study.header.base | trial.values
        if not parameter.applies(values) or (options and values[field] not in options):
            return None
        return options.index(values[field]) if options else values[field]

    _trials(axes, study, place, objective)
    if options:
        axes.set_xticks(range(len(options)), [plain(setting(option)) for option in options])
        axes.set_xlim(-0.5, len(options) - 0.5)
    elif isinstance(parameter, Range) and parameter.log and axes.dataLim.x1 > 0:
        axes.set_xscale("log")
        wide = parameter.high > 300 * parameter.low
        axes.xaxis.set(major_locator=LogLocator(subs=(1,) if wide else (1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    return _finished(axes, "", objective)


def _trials(axes: Axes, study: Study, place: Callable[[Trial], Any], objective: str) -> None:
    """Trials that have no result stand along the bottom edge."""
    finished = study.ranked()
    kinds: list[tuple[str, list[Trial], dict[str, Any]]] = [
        ("Finished", finished, {"marker": "o", "color": COLOURS[0], "alpha": 0.7}),
        ("Base", list(filter(study.is_base, finished)), {"marker": "s", "color": "black", "mfc": "none", "ms": 11}),
        ("Winner", finished[:1], {"marker": "*", "color": COLOURS[2], "ms": 14}),
        ("Stopped", study.having("stopped"), {"marker": "v", "color": "grey", "mfc": "none"}),
        ("Failed", study.having("failed"), {"marker": "x", "color": COLOURS[3]}),
    ]
    for label, trials, style in kinds:
        if shown := [trial for trial in trials if place(trial) is not None]:
            heights = [trial.metrics.get(objective, 0.03) for trial in shown]
            style |= {} if shown[0].metrics else {"transform": axes.get_xaxis_transform(), "scaley": False}
            axes.plot([place(trial) for trial in shown], heights, ls="", label=label, **style)
    axes.margins(0.06, 0.1)


def _finished(axes: Axes, across: str, objective: str) -> bytes:
    axes.set(xlabel=across, ylabel=metric_name(objective))
    axes.ticklabel_format(axis="y", useOffset=False)
    if axes.lines:
        axes.figure.legend(
            loc="outside lower center", ncols=6, frameon=False, fontsize="small", handletextpad=0.2, columnspacing=0.8
        )
    return as_png(axes)
