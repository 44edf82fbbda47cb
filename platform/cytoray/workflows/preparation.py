"""`prepare`: users' files to a tile store. Training and scoring do the same by themselves when given slides."""

import contextlib
import dataclasses
import math
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cytoray import storage
from cytoray.cluster.environment import cluster_exists
from cytoray.data import tile_store
from cytoray.data.coverage import coverage_notes
from cytoray.data.cutting import OUTSIDE, Cutting, Outcome, common_scale, needs_cutting
from cytoray.data.dataset import Reading, all_problems, refuse, survey
from cytoray.data.samples import Dataset
from cytoray.errors import UserError
from cytoray.reports.overview import draw_overview
from cytoray.reports.wording import tile_counts
from cytoray.slides.scale import check_mpp
from cytoray.threads import read_ahead
from cytoray.workflows.leases import in_use
from cytoray.workflows.output import output_folder
from cytoray.workflows.progress import Display

_FEW_TILES = 2000


@dataclass(frozen=True)
class PreparedSlide:
    id: str
    """What the store and every report call it."""
    counts: dict[str, int]
    """Tiles by what they showed. Those under `cells` were kept."""
    reused: bool
    overview: str | None
    """A picture of what was kept. A field has none."""


@dataclass
class PreparationResult:
    out: str
    mpp: float | None
    slides: dict[str, PreparedSlide] = field(default_factory=dict)
    """By their paths in the source."""
    failed: dict[str, str] = field(default_factory=dict)
    """For each other image, the reason."""
    earlier: int = 0
    """Images that the store holds from other sources."""
    notes: list[str] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict, repr=False)


def prepare(
    source: str | Path,
    out: str | Path,
    *,
    tile_mpp: float | None = None,
    format: str | None = None,
    hierarchy: str | None = None,
    group_by: str | None = None,
    mpp: float | None = None,
    fix_leaks: bool = False,
    quiet: bool = False,
) -> PreparationResult:
    """Cuts what the store at `out` does not hold yet. An image that cannot be read is listed under `failed`."""
    if tile_mpp is not None:
        check_mpp(tile_mpp, "--tile-mpp")
    with Display(quiet) as display, contextlib.ExitStack() as stack:
        if tile_store.is_store(storage.absolute(source)):
            raise UserError(f"{source} is a tile store already. Name the slides that it was made from.")
        display.doing("Reading the data")
        root = output_folder(out)
        stored = tile_store.Index.read(root) if tile_store.is_store(root) else None
        reading = Reading(format, hierarchy, group_by, mpp, fix_leaks)
        dataset = survey(str(source), reading, stored.hierarchy if stored else None)
        readable = [sample for sample in dataset.samples if sample.name not in dataset.unreadable]
        refuse(all_problems(dataset, unreadable=not readable))
        index = _open_index(root, stored, tile_mpp, common_scale(readable))
        index.recall(dataset)
        result = _cut(dataset, root, index.mpp, stack, display)
        result.notes, partial = list(dataset.notes), coverage_notes(dataset)
        dataset.notes = [
            note for note in dataset.notes if note not in partial
        ]  # Whoever reads the store makes it anew.
        dataset.notes += [f"{len(result.failed)} images could not be read, and are not in the store."] * bool(
            result.failed
        )
        index = tile_store.Index.read(root)  # Another run may have added to it meanwhile.
        unused = index.add(dataset, result.keys)
        index.write(root)
        for key in unused:
            storage.remove_folder(tile_store.folder_of(root, key))
        result.earlier = len(index.slides) - len(result.slides)
        return result


def as_fields(
    dataset: Dataset, root: str, stack: contextlib.ExitStack, display: Display, mpp: float | None = None
) -> Dataset:
    """The data set itself, or its tiles if it holds slides, regions, or other scales than one. Ray stays on `stack`."""
    if not needs_cutting(dataset) and mpp in (None, dataset.mpp):
        return dataset
    for note in dataset.notes:
        if ": " in note:  # With the names of files, which go no further than the terminal.
            display.say(f"Note: {note}")
    stack.enter_context(in_use(root, display.say))
    store = f"{root}/prepared"
    result = _cut(dataset, store, mpp or common_scale(dataset.samples), stack, display)
    refuse(list(result.failed.values()))
    slides = [
        (dataclasses.replace(sample, name=result.slides[sample.name].id), result.keys[sample.name])
        for sample in dataset.samples
    ]
    counts = sum((Counter(slide.counts) for slide in result.slides.values()), Counter[str]())
    scale = f", at {result.mpp:.3g} µm per pixel" if result.mpp else ""
    notes = [*tile_store.nameless(dataset.notes), f"Tiles of the {len(slides):,} images{scale}: {tile_counts(counts)}."]
    return dataclasses.replace(
        dataset, samples=tile_store.tiles_of(slides, store, result.mpp), mpp=result.mpp, notes=notes
    )


def _open_index(
    root: str, index: tile_store.Index | None, asked: float | None, natural: float | None
) -> tile_store.Index:
    if index and index.slides:
        if asked and not math.isclose(asked, index.mpp or 0):
            raise UserError(f"{root} holds tiles at another scale. Leave out --tile-mpp, or choose another --out.")
        return index
    if not index and storage.list_files(root):
        raise UserError(f"{root} holds other files. Choose a new or empty folder for --out, or a tile store.")
    index = tile_store.Index(asked or natural)
    index.write(root)
    return index


def _cut(
    dataset: Dataset, root: str, mpp: float | None, stack: contextlib.ExitStack, display: Display
) -> PreparationResult:
    result, plans = PreparationResult(root, mpp, failed=dict(dataset.unreadable)), dict[str, Cutting]()
    for sample in (sample for sample in dataset.samples if sample.name not in dataset.unreadable):
        try:
            plans[sample.name] = Cutting.of(sample, mpp, dataset.points, root)
        except UserError as error:
            result.failed[sample.name] = str(error)
    finished = tile_store.finished_keys(root)
    waiting = {plan.key: plan for plan in plans.values() if plan.key not in finished}
    problems = _run(waiting, root, dataset.uri, stack, display) if waiting else {}
    result.failed |= {name: problems[plan.key] for name, plan in plans.items() if plan.key in problems}
    done = {name: plan for name, plan in plans.items() if name not in result.failed}
    for (name, plan), alias in zip(
        done.items(), tile_store.pseudonyms(plan.sample for plan in done.values()), strict=True
    ):
        overview = f"{plan.folder}/{tile_store.OVERVIEW}" if plan.sample.scan else None
        result.slides[name] = PreparedSlide(
            alias, tile_store.read_tiles(plan.folder)["counts"], plan.key in finished, overview
        )
        result.keys[name] = plan.key
    return result


def _run(
    plans: dict[str, Cutting], root: str, data: str, stack: contextlib.ExitStack, display: Display
) -> dict[str, str]:
    """Each slide is published as soon as its last task ends. Returns the problems by key."""
    tasks = [task for plan in plans.values() for task in plan.tasks()]
    tiles = sum(math.prod(plan.grid.shape) for plan in plans.values())
    outcomes = _outcomes(tasks, tiles, root, data, stack, display)
    display.doing("Cutting slides")
    left, so_far, problems = Counter(task.key for task in tasks), dict[str, Outcome](), dict[str, str]()
    for number, outcome in enumerate(outcomes, start=1):
        so_far.setdefault(outcome.key, Outcome(outcome.key)).add(outcome)
        left[outcome.key] -= 1
        if not left[outcome.key]:
            del left[outcome.key]
            whole = so_far.pop(outcome.key)
            problems |= {whole.key: whole.problem} if whole.problem else {}
            _publish(plans[whole.key], whole)
        display.advance("Cutting slides", number, len(tasks), f"{len(plans) - len(left):,} of {len(plans):,} finished")
    return problems


def _outcomes(
    tasks: list[Cutting], tiles: int, root: str, data: str, stack: contextlib.ExitStack, display: Display
) -> Iterator[Outcome]:
    """A few tiles are cut in threads before Ray would have started."""
    if tiles <= _FEW_TILES and not cluster_exists():
        return read_ahead(operator.call, tasks)
    from cytoray.cluster.connection import connected
    from cytoray.cluster.nodes import check_shared, other_nodes
    from cytoray.cluster.tiles import run_tasks

    display.doing("Starting Ray")
    stack.enter_context(connected())
    check_shared(other_nodes(), root, data)
    return run_tasks(tasks, math.ceil(sum(1 if task.sample.scan else 1 / 32 for task in tasks)))


def _publish(plan: Cutting, outcome: Outcome) -> None:
    if outcome.problem:
        storage.remove_folder(plan.folder)
        return
    counts = Counter(outcome.findings.values()) + Counter({OUTSIDE: math.prod(plan.grid.shape) - len(outcome.findings)})
    if outcome.thumbnail:
        overview = draw_overview(outcome.thumbnail, plan.grid, outcome.findings, counts)
        storage.write_bytes(f"{plan.folder}/{tile_store.OVERVIEW}", overview)
    tile_store.write_tiles(plan.folder, plan.zoom, dict(counts), outcome.tiles)
