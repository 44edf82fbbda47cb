"""Label hierarchies: which classes exist, how people spell them, and how severe each is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from cytoray.data.tables import fold, read_table
from cytoray.errors import UserError, suggest

BUILT_IN = ("bethesda", "herlev", "sipakmed")


@dataclass(frozen=True)
class CellClass:
    name: str
    middle: str
    normal: bool = False
    lineage: str = ""
    spellings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hierarchy:
    """Classes from the least to the most severe."""

    name: str
    classes: tuple[CellClass, ...]

    @cached_property
    def _by_spelling(self) -> dict[str, CellClass]:
        return {fold(spelling): entry for entry in self.classes for spelling in (entry.name, *entry.spellings)}

    def find(self, spelling: str) -> CellClass | None:
        return self._by_spelling.get(fold(spelling))

    def __getitem__(self, spelling: str) -> CellClass:
        return self._by_spelling[fold(spelling)]


def load_hierarchy(name_or_uri: str) -> Hierarchy:
    name = name_or_uri.casefold()
    return _built_in(name) if name in BUILT_IN else _read(name_or_uri, Path(name_or_uri).stem)


def choose_hierarchy(first_use: Mapping[str, str], given: Hierarchy | None = None) -> Hierarchy:
    """The hierarchy that holds all labels. `first_use` maps each label to the place where it first stands."""
    candidates = [given] if given else [_built_in(name) for name in BUILT_IN]
    best = max(candidates, key=lambda hierarchy: sum(hierarchy.find(label) is not None for label in first_use))
    unknown = [label for label in first_use if best.find(label) is None]
    if not unknown:
        return best
    if given or any(not entry.normal for entry in map(best.find, first_use) if entry):
        raise UserError(
            f"{first_use[unknown[0]]}: {unknown[0]!r} is not a class of the {best.name} hierarchy. "
            f"{suggest(unknown[0].upper(), (entry.name for entry in best.classes))} "
            "Correct it, or list your classes in a file and pass it with --hierarchy."
        )
    names = {fold(label): label for label in sorted(first_use, reverse=True)}
    classes = (CellClass(name, name, normal=best.find(name) is not None) for _, name in sorted(names.items()))
    return Hierarchy("flat", tuple(classes))


@cache
def _built_in(name: str) -> Hierarchy:
    return _read(str(Path(__file__).parent / "hierarchies" / f"{name}.csv"), name)


def _read(uri: str, name: str) -> Hierarchy:
    classes, seen = [], set[str]()
    for row in read_table(uri, ["class", "binary"]):
        binary = fold(row.text("binary"))
        if binary not in ("normal", "abnormal"):
            raise UserError(f"{row.place}: binary is {row.get('binary')!r}. Write normal or abnormal.")
        label = row.text("class")
        spellings = tuple(spelling.strip() for spelling in row.get("spellings").split("|") if spelling.strip())
        folded = {fold(spelling) for spelling in (label, *spellings)}
        if folded & seen:
            raise UserError(f"{row.place}: {label} or one of its spellings names an earlier class too. Keep one.")
        seen |= folded
        classes.append(
            CellClass(label, row.get("middle") or label, binary == "normal", fold(row.get("lineage")), spellings)
        )
    return Hierarchy(name, tuple(classes))
