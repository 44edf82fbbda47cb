"""A registered version's description: what it is for, what it learnt from, how well it does, and its limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cytoray.errors import some
from cytoray.methods import get_method
from cytoray.methods.trained import Card
from cytoray.reports import wording
from cytoray.reports.markdown import bullets, table, text

LONGEST = 5000
"""MLflow's column holds no more."""
_CUT = "\n\nThe report has the rest."


@dataclass(frozen=True)
class Links:
    run: str
    report: str
    encoder: str | None


def purpose(card: Card) -> str:
    method = get_method(card.method)
    flags = method.kind.of(card.network).flags
    return f"{method.title} flags {flags} that may be abnormal, for a person to review. {wording.RESEARCH_USE}"


def model_card(card: Card, metrics: Mapping[str, Any], links: Links, notes: Sequence[str]) -> str:
    """Notes on this training go last, where too long a card is cut."""
    blocks = [
        *[f"**{wording.SYNTHETIC}**"] * card.synthetic,
        "### Intended use",
        purpose(card),
        bullets(_use(card)),
        "### Origin",
        bullets(_origin(metrics, links)),
        "### Figures",
        *_figures(metrics),
        "### Limits",
        bullets(
            [
                "The figures hold for this data. Before use at another site, measure there with `cytoray evaluate`.",
                "Validation chose the weights and the threshold, so its figures flatter.",
                "The intervals do not cover what another training seed would give.",
                *map(text, notes),
            ]
        ),
    ]
    whole = "\n\n".join(blocks)
    return whole if len(whole) <= LONGEST else whole[: LONGEST - len(_CUT)].rpartition("\n")[0] + _CUT


def _use(card: Card) -> list[str]:
    scale = (
        f"at {card.mpp:g} µm per pixel, or give their `mpp`" if card.mpp else "at its data's scale, which is unknown"
    )
    return [
        f"Classes: {text(some(card.classes, shown=12))}.",
        f"Input: RGB images {scale}.",
        f"Operating point: a score of {card.threshold:.3f} or more is flagged.",
    ]


def _origin(metrics: Mapping[str, Any], links: Links) -> list[str]:
    data, training = metrics["data"], metrics["data"]["splits"]["train"]
    lines = [
        f"Recipe {text(metrics['recipe'])}, seed {metrics['seed']}: [run]({links.run}), [report]({links.report}).",
        f"Data: [{text(data['uri'])}]({links.run}), of which {training['images']:,} images in "
        f"{training['groups']:,} groups trained it.",
    ]
    if (masks := metrics.get("segmentation")) and masks["uri"] != data["uri"]:
        lines.append(f"Masks: {text(masks['uri'])}.")
    if encoder := metrics["encoder"]:
        lines.append(f"Encoder: [{text(encoder)}]({links.encoder})." if links.encoder else f"Encoder: {text(encoder)}.")
    return lines


def _figures(metrics: Mapping[str, Any]) -> list[str]:
    blocks = ["With 95 % intervals, from resampling whole groups.", _beside(metrics)]
    if masks := metrics.get("segmentation"):
        blocks += [f"Segmentation{', of synthetic images' * masks['synthetic']}:", _beside(masks)]
    if grades := wording.grade_lines(metrics.get("grades", {})):
        blocks.append("\n".join("    " * line.startswith(" ") + f"- {text(line)}" for line in grades))
    return blocks


def _beside(scored: Mapping[str, Any]) -> str:
    splits = scored["test"], scored["val"]
    rows = [
        [name, *(wording.with_interval(split, metric) for split in splits)]
        for metric, name in wording.metrics_in(splits[0]).items()
    ]
    return table([["Metric", "Test", "Validation"], ["Cases", *map(wording.cases, splits)], *rows])
