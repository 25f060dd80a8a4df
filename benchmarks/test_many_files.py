"""Time and heap as the number of files grows. The files are generated, with one short line each."""

import os
import sys
import time
from pathlib import Path

from harness import peaks_of

KEYRATIO = Path(sys.executable).with_name("keyratio")
FEW, MANY = 100_000, 1_000_000


def measured(count):
    """Seconds and peak heap, by command."""
    for number in range(count):
        if not number % 1000:
            os.makedirs(f"{count}/{number // 1000}")
        Path(f"{count}/{number // 1000}/{number}.txt").write_text(f"file {number}\n")
    os.sync()
    store, found = f"{count}.kr", {}
    for name, command in {
        "add": ["add", store, str(count), "--quiet"],
        "a rerun": ["add", store, str(count), "--quiet"],
        "a rerun after the folder has moved": ["add", store, f"{count}-moved", "--quiet"],
        "remove": ["remove", store, f"{count}-moved"],
    }.items():
        if "moved" in name:
            os.rename(str(count), f"{count}-moved")
        start = time.perf_counter()
        heap, _ = peaks_of([KEYRATIO, *command, "--memory", "64MB"], 0.01)
        found[name] = time.perf_counter() - start, heap
    return found


def test_a_million_files(report):
    few, many = measured(FEW), measured(MANY)
    for name, (seconds, heap) in many.items():
        report(f"{name}, {MANY:,} files, {seconds:.1f} s; over {FEW:,}", seconds / few[name][0], at_most=11)
        report("its heap in MB, with a memory of 64", heap, at_most=128)
