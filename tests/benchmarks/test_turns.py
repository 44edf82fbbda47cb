"""The timer behind docs/performance.md. How long anything takes is not tested."""

import runpy
from itertools import pairwise

import psutil
import pytest

from helpers import ROOT

turns = runpy.run_path(str(ROOT / "benchmarks/speed/turns.py"))
Program, in_turns = turns["Program"], turns["in_turns"]
BUSY = "import time\nwhile time.process_time() < 0.3: pass\nprint('done')"


def test_only_a_programs_own_turns_count():
    program = Program()
    program.turns, program.printed = [(0, 2), (5, 7), (10, 11)], "noise\n1 6\n"
    assert (program.seconds(), program.inner_seconds()) == (5, 2)


def test_programs_alternate_and_are_paused_between_their_turns():
    programs = [Program("-c", BUSY), Program("-c", BUSY)]
    in_turns(programs, 0.05)
    assert [program.printed for program in programs] == ["done\n"] * 2
    assert all(one[1] <= other[0] for one, other in pairwise(sorted(programs[0].turns + programs[1].turns)))
    # One that ran on through the other's turns would have had more of the processor than its turns hold.
    assert all(len(program.turns) > 1 and program.seconds() >= 0.29 for program in programs)


def test_a_failure_is_raised_and_leaves_no_process_paused():
    before = set(psutil.Process().children())
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        in_turns([Program("-c", "while True: pass"), Program("-c", "1 / 0")], 0.05)
    assert not psutil.wait_procs(set(psutil.Process().children()) - before, timeout=30)[1]
