"""Anything that happens to a folder of logs, in any order, against a Counter of every line ever written."""

import gzip
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule
from reference import STRESS, Log, Model, kept, write

import keyratio
from keyratio.storage.checking import check
from keyratio.storage.environment import Environment

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
logs, picks = st.sampled_from(["a.log", "b.log"]), st.integers(0, 99)


def text_of(path):
    data = Path(path).read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode().lstrip("\0")


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folder, self.store = self.root / "logs", self.root / "s.kr"
        self.lines, self.serial, self.copied = [], count(), set()
        for name in ("a.log", "b.log"):
            write(self.folder / name, "")

    def teardown(self):
        self.rerun("256MB")
        assert check(self.store) == []
        shutil.rmtree(self.root)

    def retired(self, pick):
        paths = sorted(
            path for path in self.folder.rglob("*") if path.is_file() and path.name not in ("a.log", "b.log")
        )
        return paths[pick % len(paths)] if paths else None

    @rule(name=logs, size=st.sampled_from([1, 2, 150]), ends=st.booleans())
    def append(self, name, size, ends):
        path, lines = self.folder / name, [f"n{next(self.serial)} k{n % 3} k" for n in range(size)]
        is_open = text_of(path)[-1:] not in ("", "\n")
        with path.open("a") as file:
            file.write("\n" * is_open + "\n".join(lines) + "\n" * ends)
        self.lines += lines

    @rule(name=logs, mode=st.sampled_from(["rename", "copytruncate", "hole"]))
    def rotate(self, name, mode):
        path, rotated = self.folder / name, self.folder / f"{name}-2027{next(self.serial):06}"
        size = path.stat().st_size
        path.rename(rotated) if mode == "rename" else shutil.copy(path, rotated)
        write(path, bytes(size * (mode == "hole")))

    @rule(pick=picks)
    def compress(self, pick):
        if (path := self.retired(pick)) and path.suffix != ".gz" and not os.path.exists(f"{path}.gz"):
            if path.parent != self.folder:  # a small file both renamed and compressed keeps no trace of its past
                self.rerun("256MB")
            write(f"{path}.gz", gzip.compress(path.read_bytes()))
            path.unlink()

    @rule(pick=picks)
    def move(self, pick):
        if path := self.retired(pick):
            self.rerun("256MB")  # nor does a truncated log's copy that loses its name before it is seen
            os.renames(path, self.folder / f"old{next(self.serial)}" / f"file{path.suffix * (path.suffix == '.gz')}")

    @rule(name=logs)
    def copy(self, name):
        self.rerun("256MB")
        shutil.copy(self.folder / name, self.folder / f"{name}.copy{next(self.serial)}")
        self.copied.update(text_of(self.folder / name).splitlines())
        self.rerun("256MB")

    @rule(pick=picks, taken_back=st.booleans())
    def remove(self, pick, taken_back):
        if (path := self.retired(pick)) and self.copied.isdisjoint(lines := text_of(path).splitlines()):
            self.rerun("256MB")
            if taken_back:
                with keyratio.open(self.store, "c") as store:
                    store.remove_files(path)
                self.lines = [line for line in self.lines if line not in set(lines)]
            path.unlink()

    @rule(writes=st.integers(0, 4))
    def kill(self, writes):
        def run():
            real, left = Environment.write, count(writes, -1)
            Environment.write = lambda *all: real(*all) if next(left) else os.kill(os.getpid(), signal.SIGKILL)
            with keyratio.open(self.store, "c", memory="64KB") as store:
                store.add_files(self.folder, "x", interval=0)

        process = multiprocessing.get_context("fork").Process(target=run)
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)

    @precondition(lambda self: self.store.exists())
    @rule()
    def merge(self):
        name, lines = next(self.serial), [f"n{next(self.serial)} k"]
        with keyratio.open(self.root / f"{name}.kr", "c") as shard:
            shard.add_files(write(self.folder / f"shard{name}", lines), "x")
        keyratio.merge(self.root / f"{name}-merged.kr", [self.store, shard.path])
        self.store, self.lines = self.root / f"{name}-merged.kr", self.lines + lines

    @rule(memory=st.sampled_from(["64KB", "256MB"]))
    def rerun(self, memory):
        with keyratio.open(self.store, "c", memory=memory) as store:
            store.add_files(self.folder, "x")
            model = Model().add("\n".join(self.lines), "x")
            assert store.info().totals == {2: model.total.total()}
            assert not self.lines or kept(store, "x", estimator="mle") == model.kept("x", 0)


TestFolder = Folder.TestCase
TestFolder.settings = settings(
    max_examples=600 if STRESS else 40, stateful_step_count=25, phases=[Phase.generate]
)  # shrinking takes minutes

DAEMON = """
import os, sys, time
flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
log, number = os.open("logs/app.log", flags), 0
while sys.stdin.readline():
    for _ in range(40):
        os.write(log, b"line n%d k\\n" % number)
        number += 1
    if os.path.exists("logs/app.log") and not os.path.samestat(os.stat("logs/app.log"), os.fstat(log)):
        log = os.open("logs/app.log", flags)
    print(number, flush=True)
"""


@pytest.mark.skipif(not STRESS or not shutil.which("logrotate"), reason="runs logrotate for a while")
@pytest.mark.parametrize("named", ["logs", "logs/app.log"])
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
def test_real_logrotate_beside_a_writer(mode, named):
    """The daemon is idle while logrotate runs, since copytruncate itself would lose its lines. keyratio is not."""
    write("logs/app.log", "")
    write("rules", f'"{os.path.realpath("logs/app.log")}" {{\n{mode}\nrotate 999\ncompress\ndelaycompress\n}}\n')

    def cron(stop):
        while not stop.is_set():
            with keyratio.open("s.kr", "c", memory="256KB") as store:
                try:
                    store.add_files(named, "x", interval=0)
                except keyratio.InputError as error:
                    assert "No such file" in str(error)  # noqa: PT017

    context = multiprocessing.get_context("fork")
    with keyratio.open("s.kr", "c") as store:
        store.add_files(named, "x")
    counter = context.Process(target=cron, args=[stop := context.Event()])
    counter.start()
    with subprocess.Popen(
        [sys.executable, "-c", DAEMON], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as daemon:
        for turn in range(240):
            daemon.stdin.write(b"\n")
            written = int(daemon.stdout.readline())
            time.sleep(turn % 7 / 1000)
            if turn % 4 == 3:
                subprocess.run(["logrotate", "--force", "--state", "state", "rules"], check=True)
    stop.set()
    counter.join()
    assert counter.exitcode == 0
    log = Log()
    log.model.add("".join(f"line n{number} k\n" for number in range(written)), "x")
    with keyratio.open("s.kr", "c") as store:
        store.add_files(named, "x")
        log.assert_counted(store)
