import time

import cytoray
from cytoray.workflows import progress
from cytoray.workflows.progress import Display


def test_a_log_hears_of_long_work_until_it_ends(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LONGEST_SILENCE", 0.04)
    heard, deadline = "", time.monotonic() + 20
    with Display() as display:
        display.doing("Cutting tiles")
        while "still" not in heard and time.monotonic() < deadline:
            time.sleep(0.02)
            heard += capsys.readouterr().err
    assert heard.splitlines()[:2] == ["Cutting tiles", "Cutting tiles: still at it"]
    time.sleep(0.2)
    capsys.readouterr()
    time.sleep(0.2)
    assert not capsys.readouterr().err


def test_the_time_left_is_of_the_work_at_hand(capsys, monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    display = Display()
    for what, done, total in [("Opening", 1, 2), ("Opening", 2, 2), ("Screening", 10, 100), ("Screening", 40, 100)]:
        clock[0] += 30
        display.advance(what, done, total)
    lines = ["Opening: 1/2", "Opening: 2/2", "Screening: 10/100", "Screening: 40/100, 0:01:00 left"]
    assert capsys.readouterr().err.splitlines() == lines


def test_inspect_says_that_it_is_reading_unless_quiet(smears, capsys):
    cytoray.inspect(smears, quiet=True)
    cytoray.inspect(smears)
    assert capsys.readouterr().err == "Reading the data\n"
