"""Fetching a model. As a program it does so for a caller that has seconds of imports of its own to get through."""

import json
import os
import sys
from importlib import import_module
from subprocess import PIPE, Popen

from cytoray.errors import UserError, without_credentials
from cytoray.startup import collect_rarely, run_and_leave


def fetch_while(module: str, uri: str, scratch: str) -> tuple[str, str]:
    """The pinned URI and the model's folder. MLflow is imported on another core while this one imports `module`."""
    if module in sys.modules or "mlflow" in sys.modules:
        return _fetch(uri, scratch)
    command = [sys.executable, "-P", "-m", __name__]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    asked = json.dumps([uri, scratch])  # Not as arguments, which any user of the machine can read.
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=variables, text=True) as other:
        assert other.stdin
        print(asked, file=other.stdin, flush=True)
        import_module(module)
        answer, complaint = other.communicate()
    if other.returncode:
        raise RuntimeError(without_credentials(f"Fetching the model failed.\n{complaint}"))
    if isinstance(found := json.loads(answer.splitlines()[-1]), str):
        raise UserError(found)
    return tuple(found)


def _fetch(uri: str, scratch: str) -> tuple[str, str]:
    from cytoray.tracking import registry

    return (uri := registry.pinned(uri)), registry.fetch(uri, scratch)


def _answer() -> None:
    collect_rarely()
    try:
        print(json.dumps(_fetch(*json.loads(input()))))
    except UserError as error:
        print(json.dumps(str(error)))


if __name__ == "__main__":
    run_and_leave(_answer)
