"""`screen`: slides in, and out their findings, a worklist and a page to review them."""

import contextlib
import dataclasses
import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cytoray import storage
from cytoray.data.cells import EDGES
from cytoray.data.readers import reviewed
from cytoray.data.samples import Sample
from cytoray.data.slide_lists import list_slides
from cytoray.data.sources import SCREENING_INDEX
from cytoray.data.tables import format_table
from cytoray.errors import UserError
from cytoray.evaluation import mining
from cytoray.evaluation.findings import Findings, SlideProfile
from cytoray.evaluation.worklist import in_reading_order
from cytoray.methods.screener import Screener
from cytoray.reports.gallery import gallery_files
from cytoray.reports.qupath import geojson
from cytoray.reports.worklist import page_files
from cytoray.slides.files import decoding, open_slide
from cytoray.workflows.models import load_pinned
from cytoray.workflows.output import keep_if_edited, output_folder, write_files
from cytoray.workflows.progress import Display
from cytoray.workflows.slide_runs import FORMAT, SlideRun, check_options

_TO_LABEL = ("uncertain", "hard-negatives")


@dataclass(frozen=True)
class ScreeningResult:
    out: str
    slides: list[SlideProfile]
    """The worklist, the most suspicious first."""
    reused: int
    """So many were done by an earlier run."""
    notes: list[str]


def screen(
    model: str,
    slides: str | Path,
    out: str | Path,
    *,
    mpp: float | None = None,
    min_cells: int | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> ScreeningResult:
    """Screens a slide, a folder tree of them or a manifest's. The same call carries on where it stopped.

    `mpp` is for slides that state no scale. `min_cells` replaces Bethesda's least number of squamous cells.
    """
    check_options(mpp, min_cells, workers)
    with Display(quiet) as display:
        display.doing("Listing the slides")
        samples, notes = list_slides(storage.absolute(slides))
        folder = output_folder(out)
        if inside := next((each.uri for each in samples if (each.uri or "").startswith(f"{folder}/")), None):
            raise UserError(f"{folder} holds the slide {inside}. Choose another folder for --out.")
        display.doing("Loading the model")
        model, trained = load_pinned(model)
        screener = Screener.of(trained)
        card, index = screener.model.card, f"{folder}/{SCREENING_INDEX}"
        fresh: dict[str, Any] = {"format": FORMAT, "tables": {}}
        earlier = storage.read_versioned(index, FORMAT) if storage.exists(index) else fresh
        storage.write_json(index, earlier)  # At once, so that no half-done folder is taken for annotations.
        done = SlideRun(screener, folder, display, mpp, min_cells, workers, partial(_describe, screener))(samples)

        display.doing("Writing the worklist")
        worklist = in_reading_order(slide.profile for slide in done)
        stored = {slide.profile.folder: slide.stored or {} for slide in done}
        tables = {
            f"{name}.csv": format_table(
                reviewed.COLUMNS, (row for slide in worklist for row in stored[slide.folder].get(name, ()))
            )
            for name in _TO_LABEL
        }
        for name in tables:
            keep_if_edited(f"{folder}/{name}", earlier["tables"].get(name))
        notes += screener.model.caveats(card.mpp) + _grading_notes(screener)
        summary = {"format": FORMAT, "model": model, "synthetic": card.synthetic, "notes": notes, "slides": worklist}
        summary["tables"] = {name: storage.digest(content) for name, content in tables.items()}
        files = page_files(worklist, model, screener.labels, card.synthetic, notes) | tables
        write_files(
            folder, files | {"worklist.csv": _worklist(worklist, screener), SCREENING_INDEX: storage.to_json(summary)}
        )
    return ScreeningResult(folder, worklist, sum(slide.reused for slide in done), notes)


def _grading_notes(screener: Screener) -> list[str]:
    unfitted = [name for name in screener.cut_offs.starts if name not in screener.model.card.grading.thresholds]
    note = f"No slide is graded {', '.join(unfitted)}: the model has no thresholds for that. Train it with --slides."
    return [note] * bool(unfitted)


def _describe(
    screener: Screener, sample: Sample, profile: SlideProfile, findings: Findings
) -> tuple[dict[str, bytes], dict[str, Any]]:
    files, origin, uncertain, false = {}, (0, 0), np.zeros(0, int), np.zeros(0, int)
    # Damage that keeps the pictures from being drawn must not cost the findings.
    with contextlib.suppress(UserError), decoding(profile.uri), open_slide(profile.uri) as slide:
        origin = slide.origin
        labelled = sample.boxes(clipped=False) + np.array(origin * 2) * (sample.frame == "scanned")
        uncertain = mining.most_uncertain(findings, labelled)
        if screener.is_negative(profile.label):
            false = mining.hard_negatives(findings, labelled, screener.model.card.grading.confidence)
        files = gallery_files(slide, profile, findings, uncertain, false)
    files["findings.geojson"] = geojson(findings, origin)
    columns, parquet = findings.table(), io.BytesIO()
    pq.write_table(pa.table(columns | {"label": pa.array(columns["label"], pa.string())}), parquet)
    files["findings.parquet"] = parquet.getvalue()
    files["findings.csv"] = format_table(list(columns), zip(*(each.tolist() for each in columns.values()), strict=True))

    def row(number: int, label: str) -> list[Any]:
        values = {name: column[number] for name, column in columns.items()}
        values |= {
            "slide": profile.uri,
            "mpp": profile.mpp,
            "group": profile.group,
            "suggested": values["label"],
            "label": label,
        }
        values |= {edge: round(float(values[edge]), 1) for edge in EDGES}  # As the page saves them.
        return [values[name] for name in reviewed.COLUMNS]

    def likeliest_normal(number: int) -> str:
        return max(screener.normal, key=lambda name: columns[f"p_{name}"][number], default=screener.labels[0])

    to_label = [row(number, "") for number in uncertain], [row(number, likeliest_normal(number)) for number in false]
    return files, dict(zip(_TO_LABEL, to_label, strict=True))


def _worklist(slides: list[SlideProfile], screener: Screener) -> bytes:
    """A slide that was not read has no numbers, rather than zeros."""
    always, numbers = ("slide", "status", "grade", "problem"), ("suspicion", "flagged", "squamous_cells")

    def row(slide: SlideProfile) -> list[Any]:
        values = dataclasses.asdict(slide)
        read = [
            *(values[name] for name in numbers),
            *(slide.counts.get(name) for name in screener.classes),
            slide.folder,
        ]
        return [
            *(values[name] for name in always),
            *(None if slide.status == "unreadable" and not slide.flagged else each for each in read),
        ]

    header = ["rank", *always, *numbers, *screener.classes, "folder"]
    return format_table(header, ([rank, *row(slide)] for rank, slide in enumerate(slides, start=1)))
