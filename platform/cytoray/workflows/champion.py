"""Whether a new version takes `champion` from its holder."""

from collections.abc import Sequence
from typing import Any

from cytoray.data.groups import without_groups
from cytoray.data.samples import ABNORMAL, NORMAL, Dataset
from cytoray.methods import get_method
from cytoray.methods.trained import Card, TrainedModel

_FEWEST_GROUPS = 2
_SAME = 1e-4  # One model scores a little differently in batches of another size.


def challenge(holder: TrainedModel, card: Card, dataset: Dataset, found: Sequence[Any]) -> tuple[bool, str]:
    """Scores both on the new validation groups that the holder did not train on. `found` is the new model's."""
    kind = get_method(card.method).kind.of(card.network)
    if holder.kind.columns != kind.columns or holder.card.classes != card.classes:
        return False, f"it is a {holder.card.method} model for other classes ({', '.join(holder.card.classes)})"
    if card.synthetic and not holder.card.synthetic:
        return False, "synthetic data cannot judge a model that was trained on real data"
    validation = dataset.part("val")
    fair = without_groups(validation, set(holder.card.trained_on))
    groups = {
        sample.group
        for sample in fair
        if {sample.label, *(cell.label for cell in sample.cells)} & {*card.classes}
        or (ABNORMAL in card.classes and (sample.cells or sample.label not in (None, NORMAL)))
    }
    if len(groups) < _FEWEST_GROUPS:
        return False, f"fewer than {_FEWEST_GROUPS} validation groups have lesions that neither model trained on"
    by_name = {sample.name: result for sample, result in zip(validation, found, strict=True)}
    theirs = list(holder.score_samples(fair, dataset.mpp if holder.card.mpp else None))
    new, old = (
        each.judge(fair, card.classes, results).overall(card.threshold)["score"]
        for each, results in ((kind, [by_name[sample.name] for sample in fair]), (holder.kind, theirs))
    )
    scores = f"the new version scores {new:.3f} against {old:.3f} on {len(fair)} validation images"
    ours, held = card.grading, holder.card.grading
    if lost := [name for name in held.thresholds if name not in ours.thresholds]:
        return False, f"it grades {', '.join(lost)}, for which the new version lacks --slides; {scores}"
    if new >= old - _SAME and ours.thresholds and ours.slides > held.slides:
        return True, f"{scores}, and its grades were fitted to more slides"
    return new > old, scores
