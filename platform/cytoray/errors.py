"""Mistakes that the user can put right, and the wording of their messages."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

# A password may hold a bare / or @. A user without one is a token over HTTP, but a container's name in Azure's URIs.
_PASSWORD = re.compile(r"""://[^\s/:?\["<>\\]*:(?!\d+/|/)[^\s@"<>\\]*@(?:[^\s/,"<>\\]*@)?""")
_TOKEN = re.compile(r"""(https?)://[^\s/@?,"'<>\\]+@""")
# Also without a scheme: libraries report a bare path, and a file's name keeps its query.
_QUERY = re.compile(r"""\?[\w.%-]+=(?!=)[^\s,()"'<>\\]*(?<![.:;])""")
_SECRET_NAME = re.compile(r"[?&;][\w.%-]*(?:sig|token|key|secret|pass|pwd|credential|auth)[\w.%-]*=", re.IGNORECASE)


def without_credentials(text: str) -> str:
    """Puts *** in place of each URI's user and password, and of each query that holds a signature, token or key."""
    text = _QUERY.sub(lambda query: "?***" if _SECRET_NAME.search(query[0]) else query[0], text)
    return _TOKEN.sub(r"\1://***@", _PASSWORD.sub("://***@", text))


class Explained(Exception):
    """Says what is wrong and what to do about it. The command line shows it without a traceback."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_credentials(message))


class UserError(Explained):
    """A mistake in the options or the data."""


class Outage(Explained):
    """A server or a node failed. Unlike a mistake in one file, it must never be noted and passed over."""


class Diverged(UserError):
    """The fault of one recipe, which need not end a campaign."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with all of them if none is near."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def counted(what: str, names: Sequence[str], separator: str = ", ") -> list[str]:
    """A note on the names, if there are any. They come after its only colon, where they can be cut off."""
    return [f"{what} ({len(names):,}): {some(names, separator=separator)}."] if names else []


def some(items: Sequence[str], shown: int = 3, separator: str = ", ") -> str:
    """The first few of a list that may be long."""
    rest = f"{separator}and {len(items) - shown} more" if len(items) > shown else ""
    return separator.join(items[:shown]) + rest
