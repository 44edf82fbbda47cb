import errno

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from cytoray import storage
from cytoray.errors import Outage, UserError
from cytoray.slides.files import decoding

FILE = "memory://bucket/folder/slide.tif"


def fail(monkeypatch, error, *methods):
    def refuse(*_, **__):
        raise error

    storage.write_bytes(FILE, b"content")
    for method in methods:
        monkeypatch.setattr(MemoryFileSystem, method, refuse)


@pytest.mark.parametrize("error", [OSError(errno.EBUSY, "Slow down"), RuntimeError("No connection")])
def test_a_server_that_fails_is_no_empty_folder_and_no_damaged_file(monkeypatch, error):
    fail(monkeypatch, error, "ls", "cat_file", "info")
    with pytest.raises(Outage):
        storage.list_files("memory://bucket")
    with pytest.raises(Outage):
        storage.read_bytes(FILE)
    with pytest.raises(Outage), decoding(FILE):
        raise error


def test_no_answer_is_an_outage_within_a_job_and_a_mistake_at_its_start(monkeypatch):
    fail(monkeypatch, RuntimeError("No connection"), "exists")
    with pytest.raises(Outage):
        storage.exists(FILE)
    with pytest.raises(UserError, match="Check the address"):
        storage.check_exists(FILE)


def test_a_folder_that_may_not_be_listed_is_not_passed_over(monkeypatch):
    assert storage.list_files("memory://absent") == []
    fail(monkeypatch, PermissionError(errno.EACCES, "Permission denied"), "ls")
    with pytest.raises(UserError, match=r"Cannot list .*Permission denied"):
        storage.list_files("memory://bucket")
