import os

import pytest
from hypothesis import settings

from cytoray.data.synthetic import Smears, write_smears
from cytoray.startup import collect_rarely

collect_rarely()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """No test reads or writes the user's registry or cluster."""
    folder = tmp_path_factory.mktemp("home")
    os.environ["CYTORAY_HOME"] = str(folder)
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    return folder


@pytest.fixture(scope="session")
def smears(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smears")
    write_smears(str(folder), Smears(images=44, width=480, height=384, fields_per_slide=2))
    return folder


@pytest.fixture(scope="module")
def cluster():
    from cytoray.cluster.connection import connected

    with connected():
        yield
