"""Running a model over slides. Each slide is finished and stored as soon as its last tile is scored."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from cytoray import storage
from cytoray.data.groups import identities
from cytoray.data.readers.reviewed import group_of
from cytoray.data.samples import Sample
from cytoray.data.slide_windows import Strip, strips
from cytoray.data.tables import fold
from cytoray.errors import UserError
from cytoray.evaluation.detection import Detections
from cytoray.evaluation.findings import Findings, SlideProfile
from cytoray.evaluation.grading import CONVENTIONAL, LIQUID_BASED
from cytoray.evaluation.worklist import profiled
from cytoray.methods.screener import Screener
from cytoray.recipes import restore
from cytoray.slides.files import content_id, decoding, open_slide, stem
from cytoray.slides.images import read_ahead
from cytoray.slides.slide import nearest_zoom
from cytoray.version import VERSION
from cytoray.workflows.output import output_folder
from cytoray.workflows.progress import Display

FORMAT = 1
PROFILE = "profile.json"
_MOST_ENLARGED = 2.5
_FINISHING = 2

Describe = Callable[[Sample, SlideProfile, Findings], tuple[Mapping[str, bytes], dict[str, Any]]]
"""A slide's files, and more for its `profile.json`."""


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
        if any(slide.strips for slide in slides):
            self._score(slides)
        for slide in slides:
            if slide.profile.status == "unreadable":  # What an earlier file of its name showed no longer holds.
                storage.remove_folder(f"{self.out}/{slide.profile.folder}")
        return slides

    def _open(self, number: int, sample: Sample) -> Slide:
        folder = f"slides/{re.sub(r'[^a-z0-9_-]+', '-', stem(sample.name))[:60]}-{storage.digest(sample.name)[:8]}"
        slide = Slide(sample, SlideProfile(sample.name, sample.uri or "", folder, "screened", label=sample.label))
        try:
            if sample.uri is None:
                raise UserError(f"{sample.origin} lists it, but there is no such file, or more than one.")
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
        file = f"{self.out}/{slide.profile.folder}/{PROFILE}"
        if storage.exists(file) and (stored := storage.read_versioned(file, FORMAT))["key"] == slide.key:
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

    def _score(self, slides: list[Slide]) -> None:
        from cytoray.cluster.admission import nodes_for_screening  # A run that finds everything done needs no Ray.
        from cytoray.cluster.connection import connected
        from cytoray.cluster.inference import score_all, size_scoring

        tasks = [strip for slide in slides for strip in slide.strips]
        left = [sum(strip.covers for strip in slide.strips) for slide in slides]
        total, done, finished = sum(left), 0, left.count(0)
        tiles: dict[int, dict[int, Detections]] = defaultdict(dict)
        finishing: list[Future[None]] = []
        self.display.doing("Starting Ray")
        with connected(), ThreadPoolExecutor(_FINISHING) as pool:
            team = size_scoring(nodes_for_screening(tasks[0].uri, self.workers, self.display.say), self.workers)
            self.display.doing(f"Waiting for {team}")
            for block, found in score_all(tasks, self.screener, team):
                slide = slides[block.slide]
                tiles[block.slide] |= zip(block.tiles, found, strict=True)
                slide.profile.squamous_cells += block.squamous_cells
                slide.profile.problem = slide.profile.problem or block.problem
                left[block.slide], done = left[block.slide] - block.covers, done + block.covers
                if not left[block.slide]:
                    finishing.append(pool.submit(self._finish, slide, tiles.pop(block.slide)))
                    finished += 1
                    while len(finishing) > 2 * _FINISHING:
                        finishing.pop(0).result()
                self.display.advance("Screening tiles", done, total, f"{finished:,} of {len(slides):,} slides done")
            for future in finishing:
                future.result()

    def _finish(self, slide: Slide, tiles: dict[int, Detections]) -> None:
        """The profile goes last, so that a slide's results are whole or are made again."""
        if slide.profile.problem:
            return slide.fail(slide.profile.problem)
        screener, folder = self.screener, f"{self.out}/{slide.profile.folder}"
        findings, grading = screener.findings(slide.strips[0], tiles), screener.model.card.grading
        profile = profiled(
            slide.profile, findings, screener.normal, screener.cut_offs, grading, self._min_cells(slide.sample)
        )
        try:
            files, more = self.describe(slide.sample, profile, findings) if self.describe else ({}, {"uri": ""})
        except UserError as error:
            return slide.fail(str(error))
        slide.profile, slide.stored = (
            profile,
            {"format": FORMAT, "key": slide.key, **dataclasses.asdict(profile), **more},
        )
        storage.remove_folder(folder)
        for name, content in {**files, PROFILE: storage.to_json(slide.stored)}.items():
            storage.write_bytes(f"{folder}/{name}", content)
        return None

    def _min_cells(self, sample: Sample) -> int:
        is_conventional = fold(sample.attributes.get("preparation", "")).startswith(("conventional", "smear"))
        return (CONVENTIONAL if is_conventional else LIQUID_BASED) if self.min_cells is None else self.min_cells
