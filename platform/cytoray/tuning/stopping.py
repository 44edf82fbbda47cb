"""Stopping poor trials early, by the median rule."""

import numpy as np

from cytoray.training.task import Progress
from cytoray.tuning.study import Study, Trial

FEWEST_RIVALS = 5


def reason_to_stop(study: Study, trial: Trial, progress: Progress) -> str:
    """Records a validation. Empty unless the trial is behind the median of the others there, in every objective.

    Places are shares of a stage, so that trials of different lengths compare. A stage's last validation counts only
    when the next stage begins: by then its weights are stored for other trials.
    """
    metrics = {name: progress.metrics.get(f"val_{name}", np.nan) for name in study.objectives}
    if np.isfinite(list(metrics.values())).all():
        trial.checks[f"{progress.step / progress.steps:.0%} of stage {progress.stage}"] = metrics
        if progress.step == progress.steps:
            return ""
    elif progress.step or not trial.checks:
        return ""
    place, metrics = list(trial.checks.items())[-1]
    others = (other for other in study.trials if other is not trial)
    rivals = [study.merits(other.checks[place]) for other in others if place in other.checks]
    if trial.origin != "sampler" or len(rivals) < FEWEST_RIVALS:
        return ""
    behind = (study.merits(metrics) < np.median(rivals, 0)).all()
    return f"Behind the median of {len(rivals)} trials at {place}." if behind else ""
