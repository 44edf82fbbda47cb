"""Markdown for MLflow's descriptions."""

import re
from collections.abc import Sequence

from cytoray.errors import without_credentials

_MARKUP = re.compile(r"[\\`*_\[\]<>&|#~$@]|:(?! )|(?<=www)\.", re.IGNORECASE)


def text(value: object, most: int = 300) -> str:
    """Shown as it was written. Entities, since MLflow's renderer ignores a backslash before HTML or an address."""
    line = " ".join(without_credentials(str(value)).split())
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", line if len(line) <= most else f"{line[:most]}…")


def table(rows: Sequence[Sequence[str]], gap: str = "&emsp;") -> str:
    """The first row is the header. `gap` follows each cell, since MLflow leaves no room between them."""
    header, *body = ([text(cell) + gap for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
