"""`inspect`: what a data set holds, and what is wrong with it."""

from pathlib import Path
from typing import Any

from cytoray.data.dataset import survey


def inspect(path: str | Path, *, hierarchy: str | None = None, group_by: str | None = None) -> dict[str, Any]:
    """Counts of `images`, `objects` and `classes`, with `problems` that would stop training and `notes` on repairs.

    The counts are of what the annotations list, so a file without its images is enough for them.
    """
    dataset = survey(str(path), hierarchy, group_by)
    listed = {"objects": sum(dataset.listed.values()), "classes": dataset.listed}
    return {**dataset.describe(), **listed, "problems": dataset.problems, "notes": dataset.notes}
