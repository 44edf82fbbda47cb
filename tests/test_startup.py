import subprocess
import sys

import pytest

PROGRAM = """
import atexit, sys, threading, time
from cytoray.startup import run_and_leave

def program():
    atexit.register(print, "handler")
    threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
    {ending}

run_and_leave(program)
"""


@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("sys.exit(2)", 2), ("sys.exit()", 0), ("sys.exit('why')", 1), ("1 / 0", 1)]
)
def test_leaving_early_loses_no_output_thread_handler_or_status(ending, status):
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(ending=ending)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "thread\nhandler\n")
