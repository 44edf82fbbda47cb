"""The table that the review page saves: one row per cell that a reader has judged, on slides named by their paths."""

from cytoray import storage
from cytoray.data.hierarchy import region_role
from cytoray.data.manifest import stated_scale
from cytoray.data.samples import Annotations, Box, Cell, Sample, sources_in
from cytoray.data.tables import Row, fold, headers, read_table, sheets
from cytoray.errors import UserError

COLUMNS = ("slide", "mpp", "x0", "y0", "x1", "y1", "label", "suggested", "score", "group")
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
_ID = "id-"  # Or a spreadsheet might take a hash for a number.
_REQUIRED = ("slide", "x0", "y0", "x1", "y1", "label")


def group_of(sample: Sample) -> str:
    """Its hashed patient and slide, which the table carries to wherever it is saved."""
    return " ".join(_ID + each for each in sample.sources)


def claims(uri: str, start: str) -> bool:
    try:
        texts = sheets(uri).values() if uri.lower().endswith((".xlsx", ".xlsm")) else [start]
    except UserError:  # It is named among the tables that were not read.
        return False
    found = (set(header) for text in texts for _, _, header in headers(text))
    return uri.lower().endswith(SUFFIXES) and any(map(_is_header, found))


def _is_header(columns: set[str]) -> bool:
    """Also if one was deleted, so that reading says so. With `flagged`, the labels are a model's and not a reader's."""
    missing = {*_REQUIRED} - columns
    return "slide" in columns and "flagged" not in columns and len(missing) <= ("suggested" in columns)


def read(tables: list[str], _files: list[str]) -> Annotations:
    samples: dict[str, Sample] = {}
    judged: dict[tuple[str, Box], Cell] = {}
    for table in tables:
        for row in (row for row in read_table(table, _REQUIRED) if row.get("label")):
            if (name := row.text("slide")) not in samples:
                uri = name if _is_in_place(name) else None
                samples[name] = Sample(name, origin=table, uri=uri, coverage="unmarked")
            cell = Cell(_box(row), row.get("label"), row.place)
            if fold((first := judged.setdefault((name, cell.box), cell)).label) != fold(cell.label):
                raise UserError(f"{first.place} calls a cell {first.label}, and {row.place} {cell.label}. Keep one.")
            _add(samples[name], cell, row)
    return Annotations("Reviewed cells", list(samples.values()))


def has_no_rows(table: str) -> bool:
    return not list(read_table(table, _REQUIRED))


def _is_in_place(name: str) -> bool:
    """A relative path is left to be found from the table's folder, whatever the working directory."""
    return storage.absolute(name) == name and storage.exists(name) and storage.is_file(name)


def _box(row: Row) -> Box:
    return row.number("x0"), row.number("y0"), row.number("x1"), row.number("y1")


def _add(sample: Sample, cell: Cell, row: Row) -> None:
    mpp = stated_scale(row)
    if mpp and sample.mpp and abs(mpp / sample.mpp - 1) > 0.02:
        raise UserError(f"{row.place}: mpp is {mpp:g}, but {sample.mpp:g} in an earlier row of that slide. Keep one.")
    sample.mpp = sample.mpp or mpp
    ids = sources_in({column: row.get(column) for column in row.cells if column != "slide"})
    ids += tuple(each.removeprefix(_ID) for each in row.get("group").split())
    sample.sources = tuple(dict.fromkeys(sample.sources + ids))
    sample.cells.append(cell)
    if not region_role(cell.label):
        sample.coverage = "around"  # Even on a small image, the reader saw only the cells that the page showed.
