"""Mistakes that the user can put right."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """Says what is wrong and what to do about it. The command line shows it without a traceback."""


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
