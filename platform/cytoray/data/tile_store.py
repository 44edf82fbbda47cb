"""The tile store that `prepare` writes: an index, and a folder of tiles for each slide. It holds no file's name."""

import base64
import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cytoray import storage
from cytoray.data.hierarchy import BUILT_IN, FLAT, Hierarchy
from cytoray.data.samples import Annotations, Cell, Dataset, Sample, Scan, Tile
from cytoray.errors import UserError, counted
from cytoray.recipes import restore
from cytoray.threads import read_ahead

FORMAT = 1
INDEX, TILES, OVERVIEW = "cytoray.json", "tiles.json", "overview.jpg"
_KEPT_FIELDS = ("content", "sources", "guessed", "label", "split", "attributes", "coverage")


@dataclass
class Index:
    mpp: float | None
    hierarchy: Hierarchy | None = None
    """The user's own, if any."""
    notes: list[str] = field(default_factory=list)
    slides: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, root: str) -> "Index":
        stored = storage.read_versioned(f"{root}/{INDEX}", FORMAT)
        hierarchy = stored["hierarchy"] and restore(Hierarchy, stored["hierarchy"])
        return cls(stored["mpp"], hierarchy, stored["notes"], stored["slides"])

    def write(self, root: str) -> None:
        storage.write_json(f"{root}/{INDEX}", {"format": FORMAT, **vars(self)})

    def recall(self, dataset: Dataset) -> None:
        """A run that says less about a slide than an earlier one did must not undo what that one said."""
        earlier, unchanged = {entry["content"]: _sample(entry) for entry in self.slides}, set()
        for sample in dataset.samples:
            if known := earlier.get(sample.content):
                sample.sources, sample.split = sample.sources or known.sources, sample.split or known.split
                sample.guessed, sample.attributes = (
                    sample.guessed or known.guessed,
                    known.attributes | sample.attributes,
                )
                if not sample.origin and not sample.label and (known.label or known.coverage != "unmarked"):
                    unchanged.add(sample.name)
        dataset.samples = [sample for sample in dataset.samples if sample.name not in unchanged]
        dataset.notes += counted("Slides that come without labels now keep those in the store", sorted(unchanged))

    def add(self, dataset: Dataset, keys: dict[str, str]) -> set[str]:
        """Enters the samples that have keys, in place of their earlier entries. Returns the keys now out of use."""
        samples = [sample for sample in dataset.samples if sample.name in keys]
        before, contents = {entry["key"] for entry in self.slides}, {sample.content for sample in samples}
        self.slides = [entry for entry in self.slides if entry["content"] not in contents]
        for sample, name in zip(samples, pseudonyms(samples), strict=True):
            entry = {"id": name, "key": keys[sample.name], **{kept: getattr(sample, kept) for kept in _KEPT_FIELDS}}
            look = base64.b64encode(sample.look).decode()
            traits = {"slide": bool(sample.scan), "points": dataset.points, "synthetic": dataset.synthetic}
            self.slides.append(entry | traits | {"look": look})
        if dataset.hierarchy.name not in (FLAT, *BUILT_IN):
            self.hierarchy = dataset.hierarchy
        self.notes = nameless(dataset.notes)
        return before - {entry["key"] for entry in self.slides}


def is_store(uri: str) -> bool:
    return storage.exists(f"{uri}/{INDEX}")


def folder_of(root: str, key: str) -> str:
    return f"{root}/slides/{key}"


def finished_keys(root: str) -> set[str]:
    return {file.split("/")[-2] for file in storage.list_files(f"{root}/slides") if file.endswith(f"/{TILES}")}


def write_tiles(folder: str, zoom: float, counts: dict[str, int], tiles: list[dict[str, Any]]) -> None:
    """Last, so that a slide is there whole or not at all."""
    listed = sorted(tiles, key=lambda tile: tile["corner"][::-1])
    storage.write_json(f"{folder}/{TILES}", {"format": FORMAT, "zoom": zoom, "counts": counts, "tiles": listed})


def read_tiles(folder: str) -> dict[str, Any]:
    return storage.read_versioned(f"{folder}/{TILES}", FORMAT)


def pseudonym(content: str) -> str:
    return content[:12]


def pseudonyms(samples: Iterable[Sample]) -> Iterator[str]:
    """Copies of one file are numbered."""
    seen = Counter[str]()
    for sample in samples:
        seen[sample.content] += 1
        yield pseudonym(sample.content) + f"-{seen[sample.content]}" * (seen[sample.content] > 1)


def nameless(notes: list[str]) -> list[str]:
    """A slide's file is often named after its patient."""
    return [note.partition(": ")[0].removesuffix(".") + "." for note in notes]


def tiles_of(slides: list[tuple[Sample, str]], root: str, mpp: float | None) -> list[Sample]:
    """One sample per tile, from each slide's sample under its pseudonym, and its key."""
    samples = []
    listings = read_ahead(read_tiles, (folder_of(root, key) for _, key in slides))
    for (slide, key), listing in zip(slides, listings, strict=True):
        common = dataclasses.replace(slide, origin="", upright=True, mpp=mpp, mask=None, complete=[], ignored=[])
        for tile in listing["tiles"]:
            name = "{}/{}-{}".format(slide.name, *tile["corner"])
            cells = [Cell(tuple(cell["box"]), cell["label"], name, cell["cluster"]) for cell in tile["cells"]]
            place = Tile(
                slide.name,
                f"{key}/{tile['file']}",
                tuple(tile["core"]),
                tuple(map(tuple, tile["neighbours"])),
                tuple(tile["corner"]),
                listing["zoom"],
            )
            uri, size = f"{folder_of(root, key)}/{tile['file']}", tuple(tile["size"])
            samples.append(dataclasses.replace(common, name=name, uri=uri, size=size, cells=cells, tile=place))
    return sorted(samples, key=lambda sample: sample.picture)


def read_store(root: str) -> Annotations:
    index = Index.read(root)
    if not index.slides:
        raise UserError(f"{root} is a tile store without a finished slide. Run cytoray prepare again.")
    samples = tiles_of([(_sample(entry), entry["key"]) for entry in index.slides], root, index.mpp)
    marked = {sample.picture for sample in samples if sample.cells}
    points = bool(marked) and all(entry["points"] for entry in index.slides if entry["id"] in marked)
    synthetic = any(entry["synthetic"] for entry in index.slides)
    return Annotations("Tile store", samples, (), points, index.mpp, synthetic, index.hierarchy, index.notes)


def _sample(entry: dict[str, Any]) -> Sample:
    kept = {name: tuple(entry[name]) if isinstance(entry[name], list) else entry[name] for name in _KEPT_FIELDS}
    scan = Scan((1,), quick_to_open=True) if entry["slide"] else None
    return Sample(entry["id"], look=base64.b64decode(entry["look"]), scan=scan, **kept)  # type: ignore[arg-type]
