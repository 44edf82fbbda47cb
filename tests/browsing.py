"""MLflow's servers and pages, as a user meets them."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request

import pytest

from cytoray.tracking import server


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, environment, port):
    address, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 120
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            while True:
                with contextlib.suppress(OSError), urllib.request.urlopen(f"{address}/health"):
                    break
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            yield address
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def mlflow_page():
    """A browser on what `cytoray ui` serves, and Playwright's `expect`. No request may go elsewhere."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    port, elsewhere = free_port(), []
    with serving(*server.server_command(port), port) as address, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program)
        page = browser.new_page(base_url=address, viewport={"width": 1800, "height": 1400})
        local = address, "blob:", "data:"
        page.on("request", lambda sent: sent.url.startswith(local) or elsewhere.append(sent.url))
        playwright.expect.set_options(timeout=30_000)
        yield page, playwright.expect
    assert not elsewhere
