"""A table with a row per image or slide: its patient, label and split, and whatever else the lab knows."""

import re
from dataclasses import dataclass

from cytoray.data.samples import Sample, source_kind, sources_in, split_named
from cytoray.data.tables import Row, headers, read_table, sheets
from cytoray.errors import UserError
from cytoray.slides.scale import check_mpp

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")
_FILE = ("file", "slide", "image", "path", "filename", "filepath", "imagename", "imagefile", "imagefilename",
         "imagepath", "slidefile", "slidepath", "slidename", "slideid", "imageid")  # fmt: skip
_LABEL = ("label", "diagnosis", "class")
_PER_OBJECT = {"x0", "y0", "xmin", "nucleusx", "flagged"}
_PERSONAL = re.compile(
    r"name|.*(patient|birth|address|phone|email|insurance|(first|last|sur|given|family|full|fore)name).*"
    r"|dob|ssn|(post|zip)code|(comment|note|remark)s?"
)
_MANY_VALUES = 9
_ALWAYS_KEPT = ("site", "scanner", "preparation")


@dataclass
class Manifest:
    rows: list[Sample]
    has_labels: bool
    withheld: list[str]
    """Columns that may identify a patient, and so are not kept."""


def is_manifest(uri: str) -> bool:
    by_name = "manifest" in uri.rpartition("/")[2].casefold()
    if not uri.lower().endswith((*SUFFIXES, ".txt") if by_name else SUFFIXES):
        return False
    try:
        found = [set(header) for text in sheets(uri).values() for _, _, header in headers(text)]
    except UserError:  # Reading it says why, or it is named among the tables that were not read.
        return by_name
    if by_name:
        return not any(header >= {"x0", "suggested"} for header in found)  # Reviewed cells, under any name.
    telling = {*_LABEL, "split", "site", "mpp"}
    return any(
        header & set(_FILE)
        and not header & _PER_OBJECT
        and (header & telling or any(map(source_kind, header - {_file_column(header)})))
        for header in found
    )


def why_unreadable(uri: str) -> str | None:
    """A table that cannot be read may be the one that says which images are of one patient."""
    try:
        return None if any(map(str.strip, sheets(uri).values())) else f"{uri} is empty. Export it again, or remove it."
    except UserError as error:
        return str(error)


def read_manifests(uris: list[str]) -> Manifest:
    rows = [row for uri in uris for row in {tuple(row.cells.items()): row for row in read_table(uri, [_FILE])}.values()]
    if not rows:
        raise UserError(f"{uris[0]} lists no image. Add a row for each.")
    samples = [_sample(row) for row in rows]
    withheld = [
        column
        for column in dict.fromkeys(column for sample in samples for column in sample.attributes)
        if _PERSONAL.fullmatch(column)
        or (
            column not in _ALWAYS_KEPT
            and len({sample.attributes.get(column) for sample in samples}) > max(_MANY_VALUES, len(samples) / 3)
        )
    ]
    for sample in samples:
        sample.attributes = {column: value for column, value in sample.attributes.items() if column not in withheld}
    return Manifest(samples, any(sample.label for sample in samples), withheld)


def _file_column(columns: set[str]) -> str:
    """A slide's id names its file only if no other column does."""
    return min(
        (name for name in _FILE if name in columns), key=lambda name: bool(source_kind(name)) or "id" in name[-2:]
    )


def _sample(row: Row) -> Sample:
    file = _file_column(set(row.columns))
    label = next((name for name in _LABEL if name in row.columns), "label")
    ids = {column: row.get(column) for column in row.columns if column != file and source_kind(column)}
    # An image without its patient could land in another split than the patient's others.
    needed = [column for column in ids if source_kind(column) in ("patient", "record")] or list(ids)
    if needed and not any(map(row.get, needed)):
        raise UserError(f"{row.place}: {needed[0]} is empty. Fill it in or remove the row.")
    split = split_named(row.get("split"))
    if row.get("split") and not split:
        raise UserError(f"{row.place}: split is {row.get('split')!r}. Write train, val or test, or leave it empty.")
    others = [column for column in row.columns if column not in ("", *_FILE, label, "split", "mpp", *ids)]
    return Sample(
        row.text(file), origin=row.place, split=split, sources=sources_in(ids), label=row.get(label) or None,
        attributes={column: row.get(column) for column in others}, mpp=stated_scale(row), coverage="unmarked",
    )  # fmt: skip


def stated_scale(row: Row) -> float | None:
    if not row.get("mpp"):
        return None
    try:
        mpp = float(row.get("mpp").replace(",", "."))
    except ValueError as error:
        raise UserError(f"{row.place}: mpp is {row.get('mpp')!r}, which is not a number. Correct it.") from error
    check_mpp(mpp, row.place)
    return mpp
