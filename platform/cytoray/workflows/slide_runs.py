"""Running a model over slides. Each slide is finished and stored as soon as its last tile is scored."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from cytoray import storage
from cytoray.cluster.environment import cluster_exists
from cytoray.data.groups import identities
from cytoray.data.readers.reviewed import group_of
from cytoray.data.samples import Sample
from cytoray.data.slide_windows import Block, Strip, strips
from cytoray.data.tables import fold
from cytoray.errors import UserError
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.findings import Findings, SlideProfile
from cytoray.evaluation.grading import CONVENTIONAL, LIQUID_BASED
from cytoray.evaluation.worklist import profiled
from cytoray.methods.screener import Screener
from cytoray.recipes import restore
from cytoray.slides.files import content_id, decoding, is_picture, open_slide, stem
from cytoray.slides.scale import check_mpp
from cytoray.slides.slide import nearest_zoom
from cytoray.threads import made_ahead, read_ahead
from cytoray.training.hardware import tuned
from cytoray.version import VERSION
from cytoray.workflows.output import output_folder
from cytoray.workflows.progress import Display

FORMAT = 1
PROFILE = "profile.json"
_MOST_ENLARGED = 2.5
_FINISHING, _FEW_PIXELS = 2, 2**26

Describe = Callable[[Sample, SlideProfile, Findings], tuple[Mapping[str, bytes], dict[str, Any]]]
"""A slide's files, and more for its `profile.json`."""


def check_options(mpp: float | None, min_cells: int | None, workers: int | None = None) -> None:
    if mpp is not None:
        check_mpp(mpp)
    if min_cells is not None and min_cells < 0:
        raise UserError("--min-cells must be 0 or more.")
    if workers is not None and not 1 <= workers <= 1024:
        raise UserError("--workers must be from 1 to 1024.")


@dataclass
class Slide:
    """On its way through a run."""

    sample: Sample
    profile: SlideProfile
    key: str = ""
    strips: list[Strip] = field(default_factory=list)
    stored: dict[str, Any] | None = None
    """Its `profile.json`, once it has one."""
    reused: bool = False

    def fail(self, problem: str) -> None:
        self.profile, self.strips = dataclasses.replace(self.profile, status="unreadable", problem=problem), []


@dataclass(frozen=True)
class SlideRun:
    screener: Screener
    out: str
    display: Display
    mpp: float | None = None
    min_cells: int | None = None
    workers: int | None = None
    describe: Describe | None = None
    """Without it, only the profiles are stored."""

    def __call__(self, samples: Sequence[Sample]) -> list[Slide]:
        output_folder(self.out)
        slides = []
        for slide in read_ahead(lambda numbered: self._open(*numbered), enumerate(samples)):
            slides.append(slide)
            self.display.advance("Opening the slides", len(slides), len(samples))
        waiting = [strip for slide in slides for strip in slide.strips]
        if waiting and self._is_small(waiting):
            blocks = made_ahead(block for strip in waiting for block in strip())
            with tuned():
                self._collect(self.screener.score_here(blocks), slides)
        elif waiting:
            self._score_all(slides)
        for slide in (slide for slide in slides if slide.sample.content and not slide.stored):
            if self._earlier(slide).get("id", slide.sample.content) != slide.sample.content:
                self._forget(slide)  # They are of another file of its name.
        return slides

    def _open(self, number: int, sample: Sample) -> Slide:
        folder = f"slides/{re.sub(r'[^a-z0-9_-]+', '-', stem(sample.name))[:60]}-{storage.digest(sample.name)[:8]}"
        slide = Slide(sample, SlideProfile(sample.name, sample.uri or "", folder, "screened", label=sample.label))
        try:
            if sample.uri is None:
                raise UserError(f"{sample.origin} lists it, but there is no such file.")
            if not is_picture(sample.uri):
                raise UserError(
                    f"{sample.uri} is in a format that cytoray does not read. Export it as SVS or OME-TIFF."
                )
            with decoding(sample.uri):
                sample.content = sample.content or content_id(sample.uri)
                given = sample.mpp, self.mpp, self._min_cells(sample), sample.label, len(sample.cells)
                ids = identities(sample)
                slide.key = storage.digest([VERSION, self.screener.model.fingerprint, sample.uri, ids, given])
                if not self._recall(slide):
                    self._plan(number, slide)
        except UserError as error:
            slide.fail(str(error))
        return slide

    def _recall(self, slide: Slide) -> bool:
        if (stored := self._earlier(slide)).get("key") == slide.key:
            slide.stored, slide.profile, slide.reused = stored, restore(SlideProfile, stored), True
        return slide.reused

    def _plan(self, number: int, slide: Slide) -> None:
        sample, uri = slide.sample, slide.profile.uri
        with open_slide(uri) as opened:
            if not (mpp := sample.mpp or opened.mpp or self.mpp):
                raise UserError(
                    f"{uri} states no scale that a microscope can have. Give its µm per pixel with --mpp, "
                    "or in the manifest's column mpp."
                )
            tiling = self.screener.model.tiling(mpp)
            if tiling.scale > _MOST_ENLARGED:
                raise UserError(
                    f"{uri} has {mpp:.3g} µm per pixel, too coarse for a model that works at {mpp / tiling.scale:.3g}. "
                    "Scan it at a higher magnification, or correct its scale."
                )
            zoom = nearest_zoom((level.downsample for level in opened.levels), tiling.scale)
            slide.strips = strips(number, uri, opened, mpp, dataclasses.replace(tiling, scale=zoom))
            slide.profile = dataclasses.replace(slide.profile, size=opened.size, mpp=mpp, group=group_of(sample))

    def _is_small(self, strips: list[Strip]) -> bool:
        """Then starting Ray would take longer than it saves."""
        pixels = sum(strip.covers * strip.tiling.width * strip.tiling.height for strip in strips)
        return pixels < _FEW_PIXELS and self.workers is None and not cluster_exists()

    def _score_all(self, slides: list[Slide]) -> None:
        """After a crash the first slide that is left runs alone, so that one bad file cannot hold up the others."""
        from cytoray.cluster.admission import nodes_for_screening
        from cytoray.cluster.connection import connected
        from cytoray.cluster.inference import Crashed, score_all, size_scoring

        self.display.doing("Starting Ray")
        with connected():
            first = next(slide.profile.uri for slide in slides if slide.strips)
            team, alone = size_scoring(nodes_for_screening(first, self.workers, self.display.say), self.workers), False
            while waiting := [slide for slide in slides if slide.strips][: 1 if alone else None]:
                self.display.doing(f"Waiting for {team}")
                try:
                    self._collect(
                        score_all([each for slide in waiting for each in slide.strips], self.screener, team), slides
                    )
                    alone = False
                except Crashed as error:
                    if alone:
                        waiting[0].fail(f"A process died on {waiting[0].profile.uri} ({error}). Copy it again.")
                    alone = not alone

    def _collect(self, results: Iterable[tuple[Block, list[Detections]]], slides: list[Slide]) -> None:
        left = [sum(strip.covers for strip in slide.strips) for slide in slides]
        total, done, finished = sum(left), 0, left.count(0)
        scored: dict[int, list[tuple[Block, list[Detections]]]] = defaultdict(list)
        finishing: list[Future[None]] = []
        with ThreadPoolExecutor(_FINISHING) as pool:
            for block, found in results:
                scored[block.slide].append((block, found))
                left[block.slide], done = left[block.slide] - block.covers, done + block.covers
                if not left[block.slide]:
                    finishing.append(pool.submit(self._finish, slides[block.slide], scored.pop(block.slide)))
                    finished += 1
                    while len(finishing) > 2 * _FINISHING:
                        finishing.pop(0).result()
                self.display.advance("Screening tiles", done, total, f"{finished:,} of {len(slides):,} slides done")
            for future in finishing:
                future.result()

    def _finish(self, slide: Slide, scored: list[tuple[Block, list[Detections]]]) -> None:
        """The profile goes last, so that a slide's results are whole or are made again."""
        screener, folder = self.screener, f"{self.out}/{slide.profile.folder}"
        tiles = {tile: each for block, found in scored for tile, each in zip(block.tiles, found, strict=True)}
        findings, grading = screener.findings(slide.strips[0], tiles), screener.model.card.grading
        read = dataclasses.replace(
            slide.profile,
            squamous_cells=sum(block.squamous_cells for block, _ in scored),
            problem=next((block.problem for block, _ in scored if block.problem), ""),
        )
        profile = profiled(read, findings, screener.normal, screener.cut_offs, grading, self._min_cells(slide.sample))
        files, more = self.describe(slide.sample, profile, findings) if self.describe else ({}, {"uri": ""})
        stored = {"format": FORMAT, "key": "" if read.problem else slide.key, "id": slide.sample.content}
        stored |= {**dataclasses.asdict(profile), **more, "files": list(files)}
        self._forget(slide)
        for name, content in {**files, PROFILE: storage.to_json(stored)}.items():
            storage.write_bytes(f"{folder}/{name}", content)
        slide.profile, slide.stored, slide.strips = profile, stored, []

    def _earlier(self, slide: Slide) -> dict[str, Any]:
        file = f"{self.out}/{slide.profile.folder}/{PROFILE}"
        return storage.read_versioned(file, FORMAT) if storage.exists(file) else {}

    def _forget(self, slide: Slide) -> None:
        """Only what a run wrote: a reader may have saved a file there too."""
        for name in (PROFILE, *self._earlier(slide).get("files", ())):
            storage.remove_file(f"{self.out}/{slide.profile.folder}/{PurePath(name).name}")

    def _min_cells(self, sample: Sample) -> int:
        is_conventional = fold(sample.attributes.get("preparation", "")).startswith(("conventional", "smear"))
        return (CONVENTIONAL if is_conventional else LIQUID_BASED) if self.min_cells is None else self.min_cells
