import json
import subprocess
import sys

import pytest

from helpers import ROOT


@pytest.mark.slow
def test_a_store_ten_times_the_object_store_streams_in_flat_memory_with_its_classes_mixed(tmp_path):
    script = [sys.executable, ROOT / "benchmarks/streaming.py", tmp_path]
    options = ["--object-store=200", "--workers=1", "--memory=768"]
    found = json.loads(subprocess.check_output([*script, *options], timeout=400))
    assert found["store_mib"] >= 10 * found["object_store_mib"]
    assert found["spilled_mib"] == 0
    assert found["tiles_seen_once"] == [found["tiles"]] * 2
    peaks = found["worker_peak_mib_by_quarter"]
    assert max(peaks) < found["store_mib"]
    assert max(peaks[2:]) < 1.15 * max(peaks[:2])
    assert found["largest_class_share_of_a_batch"] < 0.5  # In the store's order it is 1.
