"""Time and heap as the number of files grows. The files are generated, with one short line each."""

import os
import sys
import time
from pathlib import Path

import pytest
from harness import peaks_of

KEYRATIO = Path(sys.executable).with_name("keyratio")


def measured(count, steps):
    """Seconds and peak heap, by command."""
    for number in range(count):
        if not number % 1000:
            os.makedirs(f"{count}/{number // 1000}")
        Path(f"{count}/{number // 1000}/{number}.txt").write_text(f"file {number}\n")
    os.sync()
    store, found = f"{count}.kr", {}
    commands = {
        "add": ["add", store, str(count), "--quiet"],
        "a rerun": ["add", store, str(count), "--quiet"],
        "a rerun after the folder has moved": ["add", store, f"{count}-moved", "--quiet"],
        "remove": ["remove", store, f"{count}-moved"],
    }
    for name, command in list(commands.items())[:steps]:
        if "moved" in name:
            os.rename(str(count), f"{count}-moved")
        start = time.perf_counter()
        heap, _ = peaks_of([KEYRATIO, *command, "--memory", "64MB"], 0.01)
        found[name] = time.perf_counter() - start, heap
    return found


@pytest.mark.parametrize(("count", "steps"), [(1_000_000, 2), (100_000, 4)])
def test_ten_times_the_files(report, count, steps):
    few, many = measured(count // 10, steps), measured(count, steps)
    for name, (seconds, heap) in many.items():
        report(f"{name}, {count:,} files, {seconds:.1f} s; over a tenth of them", seconds / few[name][0], at_most=11)
        report("its heap in MB, with a memory of 64", heap, at_most=128)
