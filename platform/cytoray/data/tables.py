"""Delimited text, as people save it and as spreadsheets open it."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from cytoray import storage
from cytoray.data.workbooks import read_workbook
from cytoray.errors import UserError

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 30
_LONGEST_HEADER = 20_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def fold(name: str) -> str:
    """A name without case, spaces or punctuation, so that `ASC-US` equals `asc_us`. `CD4+` and `HSIL?` stay apart."""
    return "".join(letter for letter in name.casefold() if letter.isalnum() or letter in "+?<>")


def parse_number(text: Any, place: str, what: str) -> float:
    """Pixel positions have no thousands mark, so `12,5` is a decimal and `1,250` is refused as ambiguous."""
    if type(text) in (int, float) and abs(text) < 1e300:
        return float(text)
    whole, comma, decimals = str(text).strip().partition(",")
    if comma and len(decimals) == 3:
        raise UserError(f"{place}: {what} is {text!r}, which may be thousands or decimals. Write it without a comma.")
    try:
        number = float(f"{whole}.{decimals}" if comma else whole)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{place}: {what} is {text!r}, which is not a number. Correct or remove it.")
    return number


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    separator: str
    columns: list[str]

    def get(self, column: str) -> str:
        cell = self.cells.get(fold(column), "")
        return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell

    def text(self, column: str) -> str:
        if not self.get(column):
            raise UserError(f"{self.place}: {column} is empty. Fill it in or remove the row.")
        return self.get(column)

    def number(self, column: str) -> float:
        text = self.text(column)
        # Spreadsheets that separate by semicolons write 1024 as 1.024.
        if self.separator == ";" and re.fullmatch(r"[1-9]\d?\.\d{3}", text):
            raise UserError(
                f"{self.place}: {column} is {text!r}, which may be thousands or decimals. "
                "Write it without a thousands mark, or with two decimals."
            )
        return parse_number(text, self.place, column)


def read_table(uri: str, required: Sequence[str | tuple[str, ...]]) -> list[Row]:
    """The rows under the first line that names all required columns. A tuple lists the names that one may have."""
    wanted = [(names,) if isinstance(names, str) else names for names in required]
    found = [rows for place, text in sheets(uri).items() if (rows := _read_sheet(place, text, wanted)) is not None]
    if not found:
        columns = ", ".join(" or ".join(names[:3]) for names in wanted)
        raise UserError(f"{uri} has no header with the columns {columns}. Add or rename them.")
    if len(found) > 1:
        raise UserError(f"{uri} has such a table on {len(found)} sheets. Join them, or keep one.")
    return found[0]


def sheets(uri: str) -> dict[str, str]:
    """Delimited text, by the name of its place."""
    if uri.lower().endswith((".xls", ".ods")):
        raise UserError(f"{uri} is in a format that cytoray does not read. Save it as .xlsx or .csv.")
    return read_workbook(uri) if uri.lower().endswith((".xlsx", ".xlsm")) else {uri: storage.read_text(uri)}


def headers(text: str, fewest: int = 2) -> Iterator[tuple[int, str, list[str]]]:
    """Each way to read one of the first lines as a header: the lines above it, the separator, and its columns."""
    for above, line in enumerate(islice(io.StringIO(text, newline=None), _LINES_ABOVE_HEADER)):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True))
            if sum(map(bool, header := [fold(cell) for cell in cells])) >= fewest:
                yield above, separator, header


def _read_sheet(place: str, text: str, wanted: list[tuple[str, ...]]) -> list[Row] | None:
    for above, separator, header in headers(text, min(2, sum(map(len, wanted)))):
        if all(any(fold(name) in header for name in names) for names in wanted):
            if repeated := [column for column in header if column and header.count(column) > 1]:
                raise UserError(f"{place}, line {above + 1}: two columns are named {repeated[0]}. Keep one.")
            return _rows(place, io.StringIO(text, newline=None).readlines(), above, separator, header)
    return None


def _rows(uri: str, lines: list[str], above: int, separator: str, header: list[str]) -> list[Row]:
    reader = csv.reader(lines[above + 1 :], delimiter=separator, skipinitialspace=True)
    rows, before = [], 0
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            place = f"{uri}, line {above + 1 + reader.line_num}"
            if any(cells[len(header) :]):
                raise UserError(f"{place} has more cells than the header. Quote values that contain {separator!r}.")
            if reader.line_num > before + 1 and len(cells) < len(header):
                raise UserError(f"{uri}, line {above + 2 + before} opens a quote that is not closed. Remove it.")
            before = reader.line_num
            if any(cells) and [fold(cell) for cell in cells] != header:
                rows.append(Row(place, dict(zip(header, cells, strict=False)), separator, header))
    except csv.Error as error:
        raise UserError(f"{uri}, line {above + 1 + reader.line_num}: {error}. Look for an unclosed quote.") from error
    return rows


def format_table(header: Sequence[str] | None, rows: Iterable[Sequence[Any]]) -> bytes:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow(header)
    writer.writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode()
