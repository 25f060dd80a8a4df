"""Anything that happens to a folder of logs, in any order and with or without a run in between.

A run that succeeds has counted each line that any run has seen, once. A file that is refused has added nothing.
"""

import gzip
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule
from reference import STRESS, Log, kept, killed_at_write, write

import keyratio
from keyratio.storage.checking import check

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
LOGS = ("a.log", "b.log")
logs, picks, sizes = st.sampled_from(LOGS), st.integers(0, 99), st.sampled_from([1, 2, 150])


class Folder(RuleBasedStateMachine):
    """`files` has the numbers of each file's lines. a.log is rotated to numbered names, and b.log to dated ones."""

    banner = ""
    if_copy = "skip"

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folder, self.store = self.root / "logs", self.root / "s.kr"
        self.serial, self.texts, self.files = count(), {}, {}
        self.counted = set()
        for name in LOGS:
            self.start(name)
        self.run("256MB")

    def teardown(self):
        self.run("256MB")
        assert check(self.store) == []
        shutil.rmtree(self.root)

    def start(self, name, hole=0):
        write(self.folder / name, bytes(hole))
        self.files[name] = []

    def new_lines(self, name, size):
        """Return their text."""
        numbers = [next(self.serial) for _ in range(size)]
        self.texts |= {number: f"n{number} k{number % 3} k" for number in numbers}
        if self.banner and not self.files[name]:
            self.texts[numbers[0]] = self.banner
        is_open = self.files[name] and not (self.folder / name).read_bytes().endswith(b"\n")
        self.files[name] = self.files[name] + numbers
        return ("\n" if is_open else "") + "\n".join(map(self.texts.get, numbers))

    def rename(self, name, to):
        (self.folder / to).parent.mkdir(exist_ok=True)
        (self.folder / name).rename(self.folder / to)
        self.files[to] = self.files.pop(name)

    def copy(self, name, to):
        shutil.copy(self.folder / name, self.folder / to)
        self.files[to] = self.files[name]

    def retired(self, pick, where=lambda name: True):
        names = sorted(name for name in self.files if name not in LOGS and where(name))
        return names[pick % len(names)] if names else None

    def is_alone(self, name):
        """Whether no other file has any of its lines."""
        return all(set(self.files[name]).isdisjoint(lines) for other, lines in self.files.items() if other != name)

    @rule(name=logs, size=sizes, ends=st.booleans(), atomically=st.booleans())
    def append(self, name, size, ends, atomically):
        path, text = self.folder / name, self.new_lines(name, size) + "\n" * ends
        if atomically:
            os.replace(write(self.root / "new", path.read_bytes() + text.encode()), path)
        else:
            with path.open("a") as file:
                file.write(text)

    @rule(name=logs, mode=st.sampled_from(["rename", "copytruncate", "hole"]))
    def rotate(self, name, mode):
        rotated, size = f"{name}-2027{next(self.serial):06}", (self.folder / name).stat().st_size
        if name == "a.log":
            for number, suffix in ((number, suffix) for number in range(40, 0, -1) for suffix in ("", ".gz")):
                if f"a.log.{number}{suffix}" in self.files:
                    self.rename(f"a.log.{number}{suffix}", f"a.log.{number + 1}{suffix}")
            rotated = "a.log.1"
        (self.rename if mode == "rename" else self.copy)(name, rotated)
        self.start(name, size if mode == "hole" else 0)

    @rule(pick=picks)
    def compress(self, pick):
        if name := self.retired(pick, lambda name: name[-1].isdigit()):
            write(self.folder / f"{name}.gz", gzip.compress((self.folder / name).read_bytes()))
            (self.folder / name).unlink()
            self.files[f"{name}.gz"] = self.files.pop(name)

    @rule(pick=picks)
    def move(self, pick):
        if name := self.retired(pick, lambda name: name.startswith("b.log-") and self.is_alone(name)):
            self.rename(name, f"old/{name}")

    @rule()
    def clone(self):
        shutil.copytree(self.folder, self.root / "clone", copy_function=shutil.copy)
        shutil.rmtree(self.folder)
        (self.root / "clone").rename(self.folder)

    @rule(pick=picks, is_taken_back=st.booleans())
    def delete(self, pick, is_taken_back):
        if name := self.retired(pick, lambda name: self.is_alone(name) and self.counted >= set(self.files[name])):
            if is_taken_back and self.files[name]:
                with keyratio.open(self.store, "c") as store, suppress(keyratio.InputError):
                    store.remove_files(self.folder / name)
                    self.counted -= set(self.files[name])
            (self.folder / name).unlink()
            del self.files[name]

    @rule(writes=st.integers(0, 4))
    def kill(self, writes):
        def run():
            with keyratio.open(self.store, "c", memory="64KB") as store, suppress(keyratio.InputError):
                store.add_files(self.folder, "x", interval=0)

        killed_at_write(writes, run)
        self.take_stock()

    @rule()
    def merge(self):
        name = f"shard{next(self.serial)}.txt"
        self.files[name], self.texts[number] = [number := next(self.serial)], f"n{number} k{number % 3} k"
        with keyratio.open(self.root / f"{name}.kr", "c") as shard:
            shard.add_files(write(self.folder / name, [self.texts[number]]), "x")
        keyratio.merge(merged := self.root / f"{name}-merged.kr", [self.store, shard.path])
        self.store = merged
        self.counted.add(number)

    def stored(self):
        """How often each line has been counted, by its first two words."""
        with keyratio.open(self.store, "c") as store:
            found = kept(store, "x", estimator="mle") if store.labels else {}
        return Counter({" ".join(key): counts[0] for key, counts in found.items() if key[1] != "k"})

    def expected(self, numbers):
        return Counter(" ".join(self.texts[number].split()[:2]) for number in numbers)

    def take_stock(self):
        """After a run that did not succeed: nothing is lost, and nothing has counted twice."""
        stored, seen = self.stored(), {number for lines in self.files.values() for number in lines}
        assert self.expected(self.counted) <= stored <= self.expected(self.counted | seen)
        self.counted |= {n for n in seen if self.texts[n] != self.banner and self.expected([n]) <= stored}

    def add(self, memory, **options):
        """Return the files that were refused."""
        with keyratio.open(self.store, "c", memory=memory) as store:
            try:
                assert not store.add_files(self.folder, "x", **options).waiting
            except keyratio.InputError as error:
                note(str(error))
                return {os.path.relpath(path, self.folder): message for path, message in error.added.failed.items()}
        return {}

    @rule(memory=st.sampled_from(["64KB", "256MB"]))
    def run(self, memory):
        options = {}
        while refused := self.add(memory, **options):
            before = set(self.counted)
            self.take_stock()
            for name in filter(self.is_alone, refused):
                assert (self.counted - before).isdisjoint(self.files[name])
            remedies = {"if_rewritten": "new", "if_copy": self.if_copy}
            advised = {name for name in remedies if f"--{name.replace('_', '-')}" in "".join(refused.values())}
            assert advised - options.keys()
            options |= {name: remedies[name] for name in advised}
        self.counted |= {number for lines in self.files.values() for number in lines}
        assert self.stored() == self.expected(self.counted)


class LogsThatBeginAlike(Folder):
    banner = "server started"
    if_copy = "count"


class FilesThatAreCopiedAndRewritten(Folder):
    @rule(name=logs, suffix=st.sampled_from(["~", ".bak"]), by_renaming=st.booleans(), size=sizes)
    def save_with_a_backup(self, name, suffix, by_renaming, size):
        data = (self.folder / name).read_bytes() + self.new_lines(name, size).encode()
        lines, self.files[name] = self.files[name], self.files[name][:-size]
        (self.rename if by_renaming else self.copy)(name, name + suffix)
        write(self.folder / name, data)
        self.files[name] = lines

    @rule(name=logs)
    def export(self, name):
        """Anything else is a different file that merely shares records."""
        if len(self.files[name]) > 149 and self.counted >= set(self.files[name]) and self.is_alone(name):
            self.copy(name, export := f"export ({next(self.serial)}).txt")
            with (self.folder / export).open("a") as file:
                file.write(self.new_lines(export, 2))

    @precondition(lambda self: self.files["b.log"] and self.is_alone("b.log"))
    @rule(size=sizes)
    def rewrite(self, size):
        was_counted = self.files["b.log"][0] in self.counted
        self.start("b.log")
        write(self.folder / "b.log", self.new_lines("b.log", size))
        if was_counted:
            assert "b.log" in self.add("256MB")
            self.take_stock()


TestLogsThatBeginAlike, TestCopies = LogsThatBeginAlike.TestCase, FilesThatAreCopiedAndRewritten.TestCase
TestLogsThatBeginAlike.settings = TestCopies.settings = settings(
    max_examples=600 if STRESS else 40, stateful_step_count=30, phases=[Phase.generate]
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


@pytest.mark.skipif(not shutil.which("logrotate"), reason="needs logrotate")
@pytest.mark.parametrize("named", ["logs", "logs/app.log"])
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
def test_the_command_follows_real_logrotate(cli, mode, named):
    log = Log()
    log.append(write("logs/app.log", ""), 3)
    write("rules", f'"{os.path.realpath("logs/app.log")}" {{\n{mode}\nrotate 3\ncompress\ndelaycompress\n}}\n')
    for rotations, lines in [(0, 1), (1, 200), (2, 2), (1, 0), (3, 90)]:
        for _ in range(rotations):
            log.append("logs/app.log", lines)
            subprocess.run(["logrotate", "--force", "--state", "state", "rules"], check=True)
        log.append("logs/app.log", lines)
        assert cli("add", "s.kr", named, "--label", "x", "--quiet").stderr == ""
        with keyratio.open("s.kr") as store:
            log.assert_counted(store)


@pytest.mark.skipif(not STRESS or not shutil.which("logrotate"), reason="runs logrotate for a while")
@pytest.mark.parametrize("named", ["logs", "logs/app.log"])
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
def test_real_logrotate_beside_a_writer(mode, named):
    """The daemon is idle while logrotate runs, since copytruncate itself would lose its lines. keyratio is not."""
    write("logs/app.log", "")
    write("rules", f'"{os.path.realpath("logs/app.log")}" {{\n{mode}\nrotate 999\ncompress\ndelaycompress\n}}\n')

    def cron(stop):
        while not stop.is_set():
            # A run in the middle of a rotation may refuse a file. The last run must not.
            with keyratio.open("s.kr", "c", memory="256KB") as store, suppress(keyratio.InputError):
                store.add_files(named, "x", interval=0)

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
