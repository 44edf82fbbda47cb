"""Parsing users' XML and JSON within limits."""

import contextlib
import io
import json
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from cytoray import storage
from cytoray.errors import UserError

MOST_XML_BYTES, DEEPEST_XML = 2**28, 64


def read_xml(uri: str) -> Element:
    if storage.size(uri) > MOST_XML_BYTES:
        raise UserError(f"{uri} is XML of over {MOST_XML_BYTES // 2**20} MiB. Split it, or export fewer objects.")
    depth, root = 0, Element("")
    try:
        for event, node in ElementTree.iterparse(io.StringIO(storage.read_text(uri).lstrip()), ("start", "end")):
            depth, root = depth + (1 if event == "start" else -1), node
            if depth > DEEPEST_XML:
                raise UserError(
                    f"{uri} nests XML over {DEEPEST_XML} deep, as no annotation tool does. Export it again."
                )
    except (ParseError, DefusedXmlException) as error:
        raise UserError(f"{uri} is not plain, valid XML ({error}). Export it again.") from error
    return root


def read_json(uri: str) -> Any:
    try:
        return json.loads(storage.read_text(uri))
    except json.JSONDecodeError as error:
        raise UserError(f"{uri}, line {error.lineno}: not valid JSON ({error.msg}). Export it again.") from error
    except RecursionError as error:
        raise UserError(f"{uri} nests JSON deeper than any annotation tool does. Export it again.") from error


@contextlib.contextmanager
def laid_out_as(format: str, place: str) -> Iterator[None]:
    """Explains what a reader trips over in a file that parses, but holds something else than it should."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{place} is not complete {format}: an entry lacks {error}. Export it again.") from error
    except (TypeError, AttributeError, ValueError, IndexError, OverflowError) as error:
        raise UserError(f"{place} does not have the layout of {format} ({error}). Export it again.") from error
