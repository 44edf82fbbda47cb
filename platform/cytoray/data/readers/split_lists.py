"""Text files that list the images of one split each."""

from collections.abc import Mapping

from cytoray import storage
from cytoray.data.samples import Split
from cytoray.errors import UserError
from cytoray.slides.files import stem


def listed_splits(lists: Mapping[str, Split]) -> dict[str, Split]:
    """Each image's split, by its stem."""
    first: dict[str, str] = {}
    for uri, split in lists.items():
        for name in filter(None, map(str.strip, storage.read_text(uri).splitlines())):
            if lists[first.setdefault(stem(name), uri)] != split:
                raise UserError(f"{name} is listed in both {first[stem(name)]} and {uri}. Remove it from one.")
    return {name: lists[uri] for name, uri in first.items()}
