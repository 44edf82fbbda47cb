"""Files at any fsspec URI, and names derived from content."""

import contextlib
import dataclasses
import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from charset_normalizer import from_bytes
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from cytoray.errors import Explained, Outage, UserError, without_credentials

FULL_DISK = "Free some space, as with `cytoray stages prune`; the same command then carries on."
_CHECK_ACCESS = "Check the address and your credentials."
_ABOUT_A_FILE = FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError
_LEFT_BY_SYSTEMS = ".", "__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_TEXT = (".json", ".geojson", ".yaml", ".csv", ".html", ".md", ".txt")


class FileDetails(NamedTuple):
    name: str
    """Relative to the folder that was listed."""
    size: int
    written: float


def home() -> Path:
    """Where the embedded MLflow database, tiles and stages live unless told otherwise."""
    return Path(os.environ.get("CYTORAY_HOME") or "~/cytoray").expanduser().absolute()


def locate(uri: str) -> tuple[AbstractFileSystem, str]:
    try:
        return url_to_fs(uri, use_listings_cache=False)  # Other processes write to the same buckets.
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open {uri}: {error}") from error


@contextlib.contextmanager
def _opened(uri: str) -> Iterator[tuple[AbstractFileSystem, str]]:
    """Whatever else a server's driver raises than `_ABOUT_A_FILE` is an outage."""
    located = locate(uri)
    try:
        yield located
    except (*_ABOUT_A_FILE, Explained):
        raise
    except Exception as error:
        if isinstance(located[0], LocalFileSystem):
            raise
        raise Outage(f"The storage of {uri} does not answer ({error}).") from error


def absolute(uri: str | Path) -> str:
    """A name that means the same in a process with another working directory."""
    filesystem, path = locate(str(uri))
    return _as_uri(filesystem, path, str(uri)).rstrip("/")


def exists(uri: str) -> bool:
    try:
        with _opened(uri) as (filesystem, path):
            return filesystem.exists(path)
    except OSError as error:
        raise UserError(f"Cannot reach {uri}: {error}. {_CHECK_ACCESS}") from error


@contextlib.contextmanager
def first_contact() -> Iterator[None]:
    """With what a user has named, where a wrong address is likelier than an outage."""
    try:
        yield
    except Outage as error:
        raise UserError(f"{error} {_CHECK_ACCESS}") from error


@first_contact()
def check_exists(uri: str, remedy: str = "Check the path; a submitted job looks for it on the head node.") -> None:
    if not exists(uri):
        raise UserError(f"{uri} does not exist. {remedy}")


def is_file(uri: str) -> bool:
    filesystem, path = locate(uri)
    return filesystem.isfile(path)


def list_files(uri: str, depth: int | None = None) -> list[str]:
    """Every file below a folder, sorted, without the hidden files and folders that systems leave behind."""
    try:
        with _opened(uri) as (filesystem, root):
            return sorted(_walk(filesystem, root, uri, depth))
    except OSError as error:
        raise UserError(f"Cannot list {error.filename or uri}: {error.strerror or error}.") from error


def _unless_absent(error: OSError) -> None:
    """By default a folder that cannot be listed would count as empty."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _walk(filesystem: AbstractFileSystem, root: str, uri: str, depth: int | None) -> Iterator[str]:
    for folder, subfolders, files in filesystem.walk(root, depth, on_error=_unless_absent, detail=True):
        for name in [name for name in subfolders if name.startswith(_LEFT_BY_SYSTEMS)]:
            del subfolders[name]
        for name, entry in files.items():
            path = f"{folder}/{name}" if name else folder
            if name.startswith((".", "~$")):
                continue
            linked_folder = entry.get("islink") and filesystem.isdir(path)
            if not linked_folder:
                yield _as_uri(filesystem, path, uri)
            elif not depth and not Path(folder).resolve().is_relative_to(Path(path).resolve()):
                yield from list_files(path)  # Unless it leads upwards, which would never end.


def list_details(folder: str) -> list[FileDetails]:
    """Every file below a folder, hidden ones too. Links are not followed."""
    with _opened(folder) as (filesystem, root):
        found = filesystem.find(root, detail=True)
    files = []
    for path, entry in found.items():
        written = entry.get("mtime") or entry.get("LastModified") or filesystem.modified(path)
        seconds = written.timestamp() if isinstance(written, datetime) else written
        files.append(FileDetails(path.removeprefix(f"{root}/"), entry["size"], seconds))
    return files


def read_bytes(uri: str) -> bytes:
    try:
        with _opened(uri) as (filesystem, path):
            return filesystem.cat_file(path)
    except OSError as error:
        raise UserError(f"Cannot read {uri}: {error.strerror or 'no such file'}. Check the path.") from error


def open_file(uri: str) -> IO[bytes]:
    """For reading here and there, so a bucket's file is fetched in small blocks."""
    filesystem, path = locate(uri)
    return filesystem.open(path, "rb", block_size=2**18)


def read_start(uri: str, count: int = 8192) -> bytes:
    with _opened(uri) as (filesystem, path):
        return filesystem.cat_file(path, start=0, end=count) if size(uri) else b""


def size(uri: str) -> int:
    with _opened(uri) as (filesystem, path):
        return filesystem.size(path)


def check_reachable(uri: str) -> None:
    """Before a file is called damaged: raises Outage if its server is what failed."""
    with contextlib.suppress(OSError, ValueError, UserError):
        size(uri)


def is_local(uri: str) -> bool:
    return isinstance(locate(uri)[0], LocalFileSystem)


def remove_file(uri: str) -> None:
    with _opened(uri) as (filesystem, path), contextlib.suppress(FileNotFoundError):
        filesystem.rm_file(path)


def remove_folder(uri: str) -> None:
    with _opened(uri) as (filesystem, path), contextlib.suppress(FileNotFoundError):
        filesystem.rm(path, recursive=True)


def read_text(uri: str) -> str:
    """In any of the encodings that Windows and spreadsheets save."""
    text = from_bytes(read_bytes(uri), cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False).best()
    if text is None:
        raise UserError(f"{uri} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(text)


def write_bytes(uri: str, content: bytes) -> None:
    """Writes a file whole or not at all. Every report and record passes here, so text loses its credentials here."""
    if uri.endswith(_TEXT):
        content = without_credentials(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    try:
        with _opened(uri) as (filesystem, path):
            filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            if isinstance(filesystem, LocalFileSystem):
                _replace(Path(path), content)
            else:
                filesystem.pipe_file(path, content)  # Object stores publish an upload at once.
    except OSError as error:
        remedy = f" {FULL_DISK}" if error.errno == errno.ENOSPC else ""
        raise UserError(f"Cannot write {uri}: {error.strerror or error}.{remedy}") from error


def _replace(file: Path, content: bytes) -> None:
    draft = file.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(file)
    except BaseException:
        draft.unlink(missing_ok=True)  # On a full disk it would hold the last free space.
        raise


def check_writable(folder: str) -> None:
    probe = f"{folder}/.{uuid.uuid4().hex}"
    try:
        write_bytes(probe, b"")
    except UserError as error:
        raise UserError(f"{str(error).replace(probe, f'in {folder}')} Choose another folder.") from error
    except Outage as error:
        raise UserError(f"{str(error).replace(probe, folder)} {_CHECK_ACCESS}") from error
    remove_file(probe)


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=2, default=_plain, allow_nan=False).encode()


def write_json(uri: str, value: Any) -> None:
    write_bytes(uri, to_json(value))


def read_versioned(uri: str, supported: int) -> dict[str, Any]:
    """One of our own JSON files, refused if a later cytoray wrote it."""
    content = json.loads(read_bytes(uri))
    if content["format"] > supported:
        raise UserError(f"{uri} has format {content['format']}; this cytoray reads up to {supported}. Upgrade cytoray.")
    return content


def digest(value: Any) -> str:
    """A short name for bytes, or for anything made of dataclasses, arrays and JSON values. 10.0 counts as 10."""
    if not isinstance(value, bytes):
        plain = json.loads(json.dumps(value, default=_plain), parse_float=_whole_if_it_is)
        value = json.dumps(plain, sort_keys=True).encode()
    return hashlib.sha256(value).hexdigest()[:20]


def _whole_if_it_is(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist()


def _as_uri(filesystem: AbstractFileSystem, path: str, given: str) -> str:
    if isinstance(filesystem, LocalFileSystem):
        return path
    if "host" in filesystem.storage_options:  # SFTP, SMB and the like, whose paths leave out the login and the host.
        return urlsplit(given)._replace(path=path).geturl()
    return filesystem.unstrip_protocol(path)
