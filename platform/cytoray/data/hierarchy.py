"""Label hierarchies: which classes exist, how people spell them, and how severe each is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from cytoray.data.tables import fold, read_table
from cytoray.errors import UserError, suggest

BUILT_IN = ("bethesda", "herlev", "sipakmed", "slide-profile")
ROLES = {"complete": ("complete", "fully annotated"), "ignore": ("ignore", "ignored", "exclude")}
"""Labels that mark a region rather than a cell."""
UNCLASSIFIED = "Unclassified"
FLAT = "flat"
NORMAL, ABNORMAL = "normal", "abnormal"
"""Labels that say no more than that."""


@dataclass(frozen=True)
class CellClass:
    name: str
    middle: str
    normal: bool = False
    lineage: str = ""
    spellings: tuple[str, ...] = ()

    @property
    def grades(self) -> tuple[str, str, str]:
        """Its name at each level, the finest first."""
        return self.name, self.middle, NORMAL if self.normal else ABNORMAL


@dataclass(frozen=True)
class Hierarchy:
    """Classes from the least to the most severe."""

    name: str
    classes: tuple[CellClass, ...]
    regions: tuple[tuple[str, ...], ...] = ()
    """Each a role, and then the user's spellings of it."""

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


def region_role(label: str, given: Hierarchy | None = None) -> str | None:
    if given and given.find(label):
        return None
    regions = [*(given.regions if given else ()), *((role, *spellings) for role, spellings in ROLES.items())]
    return next((role for role, *spellings in regions if fold(label) in map(fold, spellings)), None)


def says_only_abnormal(label: str | None) -> bool:
    return fold(label or "") in (ABNORMAL, "positive")


def is_built_in(label: str) -> bool:
    return severity(label) > 0


def severity(label: str, given: Hierarchy | None = None) -> int:
    """Its place in the given hierarchy or a built-in one, from 1. It is 0 if the label is in none."""
    hierarchies = [given] if given else map(_built_in, BUILT_IN)
    return next((each.classes.index(entry) + 1 for each in hierarchies if (entry := each.find(label))), 0)


def choose_hierarchy(first_use: Mapping[str, str], given: Hierarchy | None = None) -> tuple[Hierarchy, list[str]]:
    """The hierarchy that holds all labels, and any problems. `first_use` has the place where each first stands."""
    candidates = [given] if given else [_built_in(name) for name in BUILT_IN]
    best = max(candidates, key=lambda hierarchy: sum(hierarchy.find(label) is not None for label in first_use))
    unknown = [label for label in first_use if best.find(label) is None]
    if not unknown:
        return best, []
    strict = given or any(not entry.normal for entry in map(best.find, first_use) if entry)
    problems = [
        f"{first_use[label]} has no class. Give it one, or list {UNCLASSIFIED} in a file that you pass with "
        "--hierarchy, as a class or as a region to ignore."
        if label == UNCLASSIFIED
        else f"{first_use[label]}: {label!r} is not a class of the {best.name} hierarchy. "
        f"{suggest(label.upper(), (entry.name for entry in best.classes))} "
        "Correct it, or list your classes in a file and pass it with --hierarchy."
        for label in unknown
        if strict or label == UNCLASSIFIED
    ]
    names = {fold(label): label for label in sorted(first_use, reverse=True)}
    known = {key: best.find(name) for key, name in names.items()}
    classes = (
        CellClass(name, name, bool((entry := known[key]) and entry.normal)) for key, name in sorted(names.items())
    )
    return Hierarchy(FLAT, tuple(classes)), problems


@cache
def _built_in(name: str) -> Hierarchy:
    return _read(str(Path(__file__).parent / "hierarchies" / f"{name}.csv"), name)


def _read(uri: str, name: str) -> Hierarchy:
    classes, regions, seen = [], [], set[str]()
    for row in read_table(uri, ["class", "binary"]):
        binary = fold(row.text("binary"))
        if binary not in ("normal", "abnormal", *ROLES):
            raise UserError(
                f"{row.place}: binary is {row.get('binary')!r}. Write normal, abnormal, complete or ignore."
            )
        label = row.text("class")
        spellings = tuple(spelling.strip() for spelling in row.get("spellings").split("|") if spelling.strip())
        folded = {fold(spelling) for spelling in (label, *spellings)}
        if folded & seen:
            raise UserError(f"{row.place}: {label} or one of its spellings names an earlier class too. Keep one.")
        seen |= folded
        if binary in ROLES:
            regions.append((binary, label, *spellings))
        else:
            middle, lineage = row.get("middle") or label, fold(row.get("lineage"))
            classes.append(CellClass(label, middle, binary == "normal", lineage, spellings))
    return Hierarchy(name, tuple(classes), tuple(regions))
