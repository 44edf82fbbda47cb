"""Keeping the credentials in URIs off the terminal, and so out of a submitted job's log."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from types import TracebackType
from typing import Any, TextIO

from cytoray.errors import without_credentials


@contextlib.contextmanager
def masked_output() -> Iterator[None]:
    """Covers what libraries print too, and the traceback of an error that ends the program."""
    with contextlib.redirect_stdout(_Masked(sys.stdout)), contextlib.redirect_stderr(_Masked(sys.stderr)):
        try:
            yield
        except (Exception, KeyboardInterrupt):
            sys.excepthook = _show_traceback  # Python prints it after the streams are put back.
            raise


class _Masked:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(without_credentials(text))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _show_traceback(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    sys.stderr.write(without_credentials("".join(traceback.format_exception(kind, error, trace))))
