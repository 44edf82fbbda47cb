"""The review page of a screening: the worklist, from which each slide's gallery is loaded when it is opened."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from cytoray import storage
from cytoray.data.readers.reviewed import COLUMNS
from cytoray.evaluation.findings import SlideProfile
from cytoray.reports.class_colours import class_colour
from cytoray.reports.gallery import DATA
from cytoray.reports.page import render

_ASSETS = ("worklist.css", "decisions.js", "views.js", "worklist.js")


def page_files(
    profiles: Sequence[SlideProfile], model: str, classes: Sequence[str], synthetic: bool, notes: Sequence[str]
) -> dict[str, bytes]:
    """By their names in the output folder. `classes` are those that a reader may choose, the normal one first."""
    data = {
        "slides": [_slide(profile, model) for profile in profiles],
        "classes": [(name, class_colour(name)) for name in classes],
        "grades": [(grade, class_colour(grade)) for grade in sorted({each.grade for each in profiles if each.grade})],
        "columns": COLUMNS,
        "gallery": DATA,
    }
    page = render("worklist.html", model=model, synthetic=synthetic, notes=notes)
    assets = {f"page/{name}": files("cytoray.reports").joinpath("worklist_page", name).read_bytes() for name in _ASSETS}
    script = f"const screening = {json.dumps(data, separators=(',', ':'))};\n"
    return {"index.html": page, "page/screening.js": script.encode(), **assets}


def _slide(profile: SlideProfile, model: str) -> dict[str, Any]:
    """Its key holds its decisions in the browser. It survives added slides, and not another model or other findings."""
    plain = json.loads(json.dumps(vars(profile), default=lambda value: value.tolist()), parse_constant=lambda _: None)
    return plain | {"key": storage.digest([model, *(plain[name] for name in ("uri", "size", "counts", "suspicion"))])}
