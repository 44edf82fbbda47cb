"""Excel workbooks, as the delimited text that their sheets would be."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterable
from typing import Any

from cytoray import storage
from cytoray.errors import UserError

_MOST_BYTES = 2**28


def read_workbook(uri: str) -> dict[str, str]:
    import openpyxl  # Slow to import, and a model that predicts has no need of it.

    content = io.BytesIO(storage.read_bytes(uri))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) <= _MOST_BYTES:
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(content, read_only=True, data_only=True)
                for sheet in book:
                    sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
                return {f"{uri}, sheet {sheet.title}": _as_text(sheet.values) for sheet in book}
    except Exception as error:  # openpyxl raises errors of any kind at damaged bytes.
        raise UserError(f"{uri} is not a readable workbook ({error}). Save it again, without a password.") from error
    raise UserError(f"{uri} unpacks to over {_MOST_BYTES // 2**20} MiB. Save the table alone, as .csv.")


def _as_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    lines = (["" if value is None else " ".join(str(value).splitlines()) for value in row] for row in rows)
    csv.writer(text, delimiter="\t").writerows(lines)
    return text.getvalue()
