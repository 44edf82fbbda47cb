"""Whether a new version takes `champion` from its holder."""

from collections.abc import Sequence

from cytoray.data.groups import without_groups
from cytoray.data.samples import Dataset
from cytoray.evaluation.detection import Detections, Evaluation, selection_score
from cytoray.methods.trained import Card, TrainedModel

_FEWEST_GROUPS = 2


def challenge(holder: TrainedModel, card: Card, dataset: Dataset, found: Sequence[Detections]) -> tuple[bool, str]:
    """Scores both on the new validation groups that the holder did not train on. `found` is the new model's."""
    if holder.card.classes != card.classes:
        return False, f"it detects other classes ({', '.join(holder.card.classes)})"
    if card.synthetic and not holder.card.synthetic:
        return False, "synthetic data cannot judge a model that was trained on real data"
    validation = dataset.part("val")
    fair = without_groups(validation, set(holder.card.trained_on))
    groups = {sample.group for sample in fair if any(cell.label in card.classes for cell in sample.cells)}
    if len(groups) < _FEWEST_GROUPS:
        return False, f"fewer than {_FEWEST_GROUPS} validation groups have cells that neither model trained on"
    by_name = {sample.name: cells for sample, cells in zip(validation, found, strict=True)}
    theirs = list(holder.detect_samples(fair, dataset.mpp if holder.card.mpp else None))
    new, old = (
        selection_score(Evaluation.of(fair, card.classes, cells).headline())
        for cells in ([by_name[sample.name] for sample in fair], theirs)
    )
    return new > old, f"the new version scores {new:.3f} against {old:.3f} on {len(fair)} validation images"
