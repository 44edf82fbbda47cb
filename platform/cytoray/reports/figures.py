"""Charts, as PNG."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cytoray.evaluation.detection import Evaluation
from cytoray.training.task import Progress

COLOURS = ("#0072b2", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#56b4e9", "#7a5195", "#999933")
Side = tuple[str, Sequence[str]]
"""An axis's title and names."""


def precision_recall(evaluation: Evaluation, caption: str) -> bytes:
    axes = new_axes("Precision and recall at IoU 0.5", caption)
    rankings = [("any class", evaluation.any_class, "black")]
    rankings += [
        (name, ranking, COLOURS[number % len(COLOURS)])
        for number, (name, ranking) in enumerate(zip(evaluation.classes, evaluation.by_class, strict=True))
    ]
    lines, labels = [], []
    for name, ranking, colour in rankings:
        if ranking.cells.sum():
            recall, precision = (values[0] for values in ranking.curve())
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            lines += axes.step(
                np.append(0, recall), np.append(envelope[:1] if len(recall) else 0, envelope), color=colour
            )
            labels.append(f"{plain(name)} ({ranking.cells.sum()})")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(lines, labels, title="Cells", loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    return as_png(axes)


def froc(evaluation: Evaluation, threshold: float, caption: str) -> bytes:
    axes = new_axes("FROC, for cells of any class", caption)
    ranking = evaluation.any_class
    false = np.append(0, np.cumsum(ranking.matches[0] < 0) / len(evaluation.samples))
    sensitivity = np.append(0, ranking.curve()[0][0])
    flagged = int((ranking.scores >= threshold).sum())
    axes.step(false, sensitivity, where="post", color="black")
    axes.plot(false[flagged], sensitivity[flagged], "o", color=COLOURS[3], label="Operating point")
    axes.set_xscale("symlog", linthresh=1)
    ticks = [tick for tick in (0, 0.5, 1, 2, 4, 8, 16, 32, 64, 128) if tick <= max(1, false[-1])]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(xlabel="False alarms per image", ylabel="Sensitivity", xlim=(0, None), ylim=(0, 1.02))
    axes.legend(loc="lower right", frameon=False)
    return as_png(axes)


def confusion(counts: np.ndarray, classes: Sequence[str], caption: str) -> bytes:
    rows, columns = ("Annotated as", [*classes, "false alarm"]), ("Flagged as", [*classes, "missed"])
    return matrix(counts, rows, columns, "Flagged cells against annotations", caption, last=False)


def matrix(counts: np.ndarray, rows: Side, columns: Side, title: str, caption: str, last: bool = True) -> bytes:
    """Shaded by the share of each row. Without `last`, the last entry has no meaning."""
    axes = new_axes(title, caption)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.grid(False)
    for row, column in list(np.ndindex(counts.shape))[: None if last else -1]:
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(counts)), list(map(plain, columns[1])), rotation=30, ha="right")
    axes.set_yticks(range(len(counts)), list(map(plain, rows[1])))
    axes.set(xlabel=columns[0], ylabel=rows[0])
    return as_png(axes)


def roc(cases: Mapping[str, tuple[np.ndarray, np.ndarray]], threshold: float, caption: str) -> bytes:
    """Each curve is of whether cases are abnormal, and their scores. The operating point is marked on the first."""
    from sklearn.metrics import roc_curve  # Slow to import, and a detector's report has no need of it.

    axes = new_axes("ROC", caption)
    for (label, pair), colour in zip(cases.items(), ("black", COLOURS[2]), strict=False):
        axes.plot(*roc_curve(*pair)[:2], color=colour, label=label)
    abnormal, scores = next(iter(cases.values()))
    axes.plot(
        *[(scores[side] >= threshold).mean() for side in (~abnormal, abnormal)],
        "o",
        color=COLOURS[3],
        label="Operating point",
    )
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.02))
    axes.legend(loc="lower right", frameon=False)
    return as_png(axes)


def t_sne(features: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    return TSNE(perplexity=min(30, len(features) / 3), metric="cosine", init="random", random_state=0).fit_transform(
        features
    )


def scatter(points: np.ndarray, kinds: Sequence[tuple[str, np.ndarray]], title: str, caption: str) -> bytes:
    """`kinds` are names, each with which of the points are of it."""
    axes = new_axes(title, caption)
    dots = [
        axes.scatter(points[rows, 0], points[rows, 1], 12, colour) for (_, rows), colour in zip(kinds, cycle(COLOURS))
    ]
    axes.set(xticks=[], yticks=[])
    axes.figure.legend(
        dots, [plain(name) for name, _ in kinds], loc="outside lower center", ncols=3, frameon=False, fontsize="small"
    )
    return as_png(axes)


def curves(history: Sequence[Progress], metrics: Mapping[str, str], title: str, caption: str) -> bytes:
    """The stages side by side on one axis of steps. `metrics` maps each to its name in the legend."""
    axes = new_axes(title, caption)
    points = defaultdict(list)
    offsets: dict[str, int] = {}
    end = 0
    for progress in history:
        end = offsets.setdefault(progress.stage, end) + progress.step
        for metric in metrics.keys() & progress.metrics.keys():
            points[metric, progress.stage].append((end, progress.metrics[metric]))
    metrics = {metric: metrics[metric] for metric in metrics if any(metric == name for name, _ in points)}
    for colour, (metric, label) in zip(COLOURS, metrics.items(), strict=False):
        for number, stage in enumerate(offsets):
            line = np.reshape(points[metric, stage], (-1, 2)).T
            axes.plot(*line, "o-" if line.shape[1] < 20 else "-", color=colour, label=None if number else label)
    for stage, offset in offsets.items():
        axes.axvline(offset, color="grey", linestyle=":")
        axes.text(offset, 0.02, f" {stage}", transform=axes.get_xaxis_transform(), color="grey")
    axes.set(xlabel="Step", ylim=(0, 1.05 * axes.get_ylim()[1]))
    axes.figure.legend(loc="outside lower center", ncols=len(metrics), frameon=False)
    return as_png(axes)


def plain(text: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return text.replace("$", r"\$")


def new_axes(title: str, caption: str, inches: tuple[float, float] = (6, 4)) -> Axes:
    figure = Figure(inches, layout="constrained")
    figure.suptitle(title, fontweight="bold")
    axes = figure.subplots()
    axes.set_title(plain(caption), fontsize="small")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def as_png(axes: Axes) -> bytes:
    content = io.BytesIO()
    axes.figure.figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
