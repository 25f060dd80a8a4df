"""Running jobs as whole processes. Memory is read from /proc, so the benchmarks need Linux."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
DATA = HERE / "data"
RESULTS = HERE / "results"
MB = 1 << 20

# Installed packages have their bytecode, so a checkout should too.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def clear():
    """Empty the working folder, and let the disk finish with what was there."""
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    os.sync()


def run(*command):
    subprocess.run(command, check=True, env=ENVIRONMENT, stdout=subprocess.DEVNULL)


class Job:
    def __init__(self, tool, files, **options):
        self.command = [
            sys.executable,
            str(HERE / "jobs.py"),
            tool,
            json.dumps(list(map(str, files))),
            json.dumps(options),
        ]

    def __call__(self):
        run(*self.command)

    def outcome(self):
        """The digest of its result, and the bytes that it wrote."""
        clear()
        return SimpleNamespace(**json.loads(subprocess.check_output([*self.command, "--digest"], env=ENVIRONMENT)))

    def peaks(self):
        clear()
        return peaks_of(self.command)


def peaks_of(command, interval=0.001):
    """A process's peak heap (RssAnon, sampled at the interval) and peak total RSS, in MB."""
    peaks = {"RssAnon": 0, "VmHWM": 0}
    with subprocess.Popen(command, env=ENVIRONMENT) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks = {name: max(peak, int(status.split(f"{name}:")[1].split()[0])) for name, peak in peaks.items()}
            time.sleep(interval)
    assert process.returncode == 0
    return peaks["RssAnon"] / 1024, peaks["VmHWM"] / 1024


def assert_agree(jobs):
    outcomes = [job.outcome() for job in jobs]
    assert len({outcome.counts for outcome in outcomes}) == len({o.digest for o in outcomes if o.has_text}) == 1


def split_labelled(text, every):
    """Every `every`th line of a text in one file, and the rest in another."""
    paths = [DATA / f"{text.stem}-{text.stat().st_size}-{every}-{side}.txt" for side in ("labelled", "unlabelled")]
    if not paths[1].exists():
        partial = DATA / "partial"
        with text.open("rb") as lines, paths[0].open("wb") as labelled, partial.open("wb") as unlabelled:
            for number, line in enumerate(lines, 1):
                # The peers split at single spaces.
                (unlabelled if number % every else labelled).write(" ".join(line.decode().split()).encode() + b"\n")
        partial.rename(paths[1])
    return paths
