"""Small commits: the journal, its flush, the promotion filter, and merges that are cut short."""

import errno
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import lmdb
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from reference import STRESS, Model, contents, generated_lines, write
from test_periods import assert_matches, model_of

import keyratio
from keyratio.budget import Budget
from keyratio.kernel.counting.rows import LAST_KEY
from keyratio.storage import journal_writer, promoter
from keyratio.storage.checking import check
from keyratio.storage.environment import Environment
from keyratio.store import connection_of
from keyratio.system import platform

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
MESSAGES = [
    (["", "p1", "p2"][at // 7 % 3], "xyz"[at % 3], line) for at, line in enumerate(generated_lines(3000, 0, 25))
]


def journals(path):
    return list(Path(path).glob("journal-*"))


def consume(store, stop, size=1, on_commit=lambda offset: None):
    while (offset := store.checkpoints.get("offset", 0)) < stop:
        with store.batch(period=MESSAGES[offset - offset % size][0] or None) as batch:
            for _, label, line in MESSAGES[offset : offset + size]:
                batch.add(line, label)
            batch.checkpoints["offset"] = offset + size
        on_commit(offset + size)


def consumed(stop, size=1):
    return [(MESSAGES[at - at % size][0], *MESSAGES[at][1:]) for at in range(stop)]


def assert_holds_its_offset(path, size=1):
    with keyratio.open(path) as store:
        offset = store.checkpoints.get("offset", 0)
        assert_matches(store, consumed(offset, size))
    assert check(Path(path).resolve()) == []
    return offset


class Consumer(RuleBasedStateMachine):
    """With a reader that lags, and every operation on a store whose journal has rows."""

    @initialize(theta=st.sampled_from([0, 1, 2, 5]), memory=st.sampled_from(["64KB", "256MB"]))
    def start(self, theta, memory):
        self.root, self.memory, self.records, self.checkpoints = Path(tempfile.mkdtemp()), memory, [], {}
        self.store = keyratio.open(self.root / "s.kr", "c", theta=theta, memory=memory)
        self.reader, self.copies = keyratio.open(self.root / "s.kr"), itertools.count()

    def teardown(self):
        if hasattr(self, "store"):
            self.read_everything()
            self.reader.close()
            self.store.close()
            assert check(self.store.path) == []
            shutil.rmtree(self.root)

    @rule(
        sizes=st.lists(st.sampled_from([0, 1, 1, 3, 40, 150]), min_size=1, max_size=8),
        seed=st.integers(0, 50),
        period=st.sampled_from(["", "", "p1", "p2"]),
        labels=st.sampled_from([["x"], ["y"], [], ["x", "z"]]),
        weight=st.sampled_from([1, 1, 3]),
    )
    def commit(self, sizes, seed, period, labels, weight):
        for turn, size in enumerate(sizes):
            lines = [f"a {line}" for line in generated_lines(size, seed + turn, 30)]
            with self.store.batch(period=period or None) as batch:
                for line in lines:
                    batch.add(line, labels, weight=weight)
                batch.checkpoints[f"c{seed % 3}"] = self.checkpoints[f"c{seed % 3}"] = turn
                assert batch.checkpoints.pop(f"c{size}", None) == self.checkpoints.pop(f"c{size}", None)
            self.records += [(period, labels, line) for line in lines] * weight
            if turn % 3 == seed % 3:
                self.read_from_the_cache()

    def read_from_the_cache(self):
        model = model_of(self.records)
        for label, counts in model.labels.items():
            for key in list(model.total)[:: len(model.total) // 8 + 1]:
                expected = counts[key], counts.total(), model.total[key], model.total.total()
                for handle in (self.reader, self.store):
                    assert handle.ratio(key, label) == keyratio.estimators.l1(*expected, self.store.theta)
                    assert handle.counts(key, label) == expected

    @rule()
    def read_everything(self):
        assert_matches(self.reader, self.records)
        assert self.reader.checkpoints == self.checkpoints

    @rule()
    def abandon_a_batch(self):
        with suppress(InterruptedError), self.store.batch() as batch:
            batch.add_many(["a b c"] * 9, "never")
            batch.checkpoints["never"] = 1
            raise InterruptedError

    @precondition(lambda self: self.records)
    @rule(pick=st.integers(0, 999))
    def remove(self, pick):
        period, labels, line = self.records.pop(pick % len(self.records))
        with self.store.batch(period=period or None) as batch:
            batch.remove(line, labels)

    @rule(period=st.sampled_from(["p1", "p2"]))
    def drop(self, period):
        self.store.drop(period=period)
        self.records = [record for record in self.records if record[0] != period]

    @rule(theta=st.sampled_from([0, 1, 2, 5]))
    def set_theta(self, theta):
        self.store.set_theta(theta)

    @rule(how=st.sampled_from(["backup", "merge", "freeze", "a crash"]))
    def copy(self, how):
        out = self.root / f"{next(self.copies)}.kr"
        if how == "merge":
            keyratio.merge(out, [self.store])
        elif how == "a crash":
            shutil.copytree(self.store.path, out, ignore=shutil.ignore_patterns("*lock*"))
        else:
            getattr(self.store, how)(out)
        assert check(self.store.path) == check(out) == []
        with keyratio.open(out) as copy:
            model_of(self.records).assert_matches(copy) if how == "freeze" else assert_matches(copy, self.records)
            assert how == "freeze" or copy.checkpoints == self.checkpoints

    @rule()
    def reopen(self):
        self.store.close()
        self.store = keyratio.open(self.store.path, "c", memory=self.memory)


TestConsumer = Consumer.TestCase
TestConsumer.settings = settings(max_examples=400 if STRESS else 30, stateful_step_count=12, phases=[Phase.generate])


def test_a_small_commit_is_one_sync_and_no_transaction(store, monkeypatch):
    consume(store, 2)
    syncs = []
    monkeypatch.setattr(platform, "sync_data", syncs.append)
    with monkeypatch.context() as patch:
        patch.setattr(Environment, "write", pytest.fail)
        consume(store, 500)
    assert len(syncs) == 498
    assert assert_holds_its_offset(store.path) == 500


def test_one_commit_starts_no_journal_and_closing_leaves_none(new_store):
    with new_store("s.kr") as store:
        consume(store, 1)
        assert journals("s.kr") == []
        os.chmod("s.kr/data.mdb", 0o640)
        consume(store, 9)
        assert [journal.stat().st_mode & 0o777 for journal in journals("s.kr")] == [0o640]
    assert journals("s.kr") == []
    assert assert_holds_its_offset("s.kr") == 9


def test_a_reader_keeps_its_cache_across_flushes(new_store, monkeypatch):
    store = new_store(memory="64KB", theta=0)
    consume(store, 300)
    with keyratio.open(store.path) as reader:
        key, names = next(iter(model_of(consumed(1)).total)), set()
        reader.ratio(key, "x")
        monkeypatch.setattr("keyratio.querying.lookup.Lookup._load", pytest.fail)
        for stop in range(320, 900, 20):
            consume(store, stop)
            names.update(journals(store.path))
            model = model_of(consumed(stop))
            assert reader.counts(key, "x")[::2] == (model.labels["x"][key], model.total[key])
    assert len(names) > 3


@pytest.mark.parametrize("theta", [0, 2, 3, 20])
@pytest.mark.parametrize("size", [30, 300])
def test_the_filter_misses_no_promotion_as_it_warms_up_and_fills(new_store, monkeypatch, theta, size):
    """Its keys outgrow it, and the larger commits are too large for a journal."""
    monkeypatch.setattr(promoter, "_SCANNED_FOR_EACH_LOOKUP", 64)
    monkeypatch.setattr(Budget, "cache", 64 << 10)
    store, model = new_store(memory="64KB", theta=theta), Model()
    lines = generated_lines(9000, vocabulary=400)
    for start in [0, *range(3000, len(lines), size)]:
        with store.batch() as batch:
            for at in range(start, start + size if start else 3000):
                batch.add(lines[at], ["x", "y", None][at % 3])
                model.add(lines[at], ["x", "y", None][at % 3])
    model.assert_matches(store)


def test_merges_go_in_bounded_steps(new_store, monkeypatch):
    monkeypatch.setattr(Budget, "upkeep", 16 << 10)
    store, model, begun = new_store(memory="64KB"), Model(), 0
    lines = iter(generated_lines(16_000, vocabulary=10**5))
    for size in [2000] * 4 + [10] * 800:
        with store.batch() as batch:
            for line in itertools.islice(lines, size):
                batch.add(line, "x")
                model.add(line, "x")
        begun += any(run.high < LAST_KEY for run in connection_of(store).manifest().runs["labelled"])
    assert begun > 10
    assert len(connection_of(store).manifest().runs["labelled"]) < 12
    model.assert_matches(store)


@pytest.mark.parametrize(("size", "periods"), [(80, 1), (1, 30)])
def test_merges_keep_up_with_frequent_flushes(new_store, size, periods):
    store, lines = new_store(memory="64KB"), iter(generated_lines(300 * size))
    for number in range(300):
        with store.batch(period=f"{number % periods:02}") as batch:
            batch.add_many(list(itertools.islice(lines, size)), "x")
    manifest = connection_of(store).manifest()
    assert manifest.unflushed
    assert max(len(book.runs["labelled"]) for book in (manifest, manifest.window(["00"]))) < 12


def test_a_capped_store_folds_at_the_commit_that_passes_its_cap(new_store):
    store, model = new_store(max_ledger="64KB"), Model()
    for at, line in enumerate(generated_lines(2500, vocabulary=2000)):
        with store.batch() as batch:
            batch.add(line, "x" if at % 3 else None)
        model.add(line, "x" if at % 3 else None)
        assert store.info().ledger_bytes < 80 << 10
        if at == 100:
            model.assert_matches(store)
    assert [journal.stat().st_size <= 128 << 10 for journal in journals(store.path)] == [True]
    assert not store.info().exact
    for row in store.top("x", None):
        assert row.f_nu <= model.labels["x"][row.key]
        assert row.f_de >= model.total[row.key]


def test_kills_at_random_moments():
    def run(acknowledged):
        with keyratio.open("s.kr", "c", memory="64KB") as store:
            consume(store, len(MESSAGES), 3, lambda offset: setattr(acknowledged, "value", offset))

    rng, acknowledged, unflushed = random.Random(0), FORK.RawValue("q", 0), 0
    for _ in range(200 if STRESS else 15):
        if not os.path.exists("s.kr") or acknowledged.value == len(MESSAGES):
            keyratio.open("s.kr", "n").close()
            acknowledged.value = 0
        with keyratio.open("s.kr") as reader:
            wanted = min(acknowledged.value + rng.randrange(1, 300), len(MESSAGES))
            (process := FORK.Process(target=run, args=[acknowledged])).start()
            while acknowledged.value < wanted:
                assert acknowledged.value <= reader.checkpoints.get("offset", 0)
                assert process.exitcode in (None, 0)
            time.sleep(rng.uniform(0, 0.002))
            process.kill()
            process.join()
            unflushed += bool(journals("s.kr"))
            assert assert_holds_its_offset("s.kr", 3) == reader.checkpoints["offset"]
            assert reader.checkpoints["offset"] - acknowledged.value in (0, 3)
    assert unflushed > 5


@pytest.mark.parametrize("fault", ["an error", "a kill"])
def test_a_fault_at_every_write_and_sync(monkeypatch, fault):
    """Through a journal's start, its records, a flush, a merge and the close."""
    monkeypatch.setattr(journal_writer, "_MOST_RECORDS", 2)
    monkeypatch.setattr(Budget, "upkeep", 1)

    def run(failing):
        def faulty(real, error):
            def call(*arguments, **options):
                if next(calls) == failing:
                    os.kill(os.getpid(), signal.SIGKILL) if fault == "a kill" else None
                    raise error
                return real(*arguments, **options)

            return call

        calls, done = itertools.count(), [0]
        with monkeypatch.context() as patch, keyratio.open(f"{failing}.kr", "c") as store:
            patch.setattr(Environment, "write", faulty(Environment.write, lmdb.Error("Input/output error")))
            for module, name in [(os, "pwrite"), (os, "fsync"), (os, "unlink"), (platform, "sync_data")]:
                patch.setattr(module, name, faulty(getattr(module, name), OSError(errno.EIO, "Input/output error")))
            try:
                consume(store, 90, 10, done.append)
            except keyratio.StoreError:
                shutil.copytree(store.path, f"{failing}-crashed.kr", ignore=shutil.ignore_patterns("*lock*"))
                assert assert_holds_its_offset(store.path, 10) == done[-1]
                assert assert_holds_its_offset(f"{failing}-crashed.kr", 10) == done[-1]
                consume(store, 90, 10)
        os._exit(0 if next(calls) > failing else 3)

    for failing in itertools.count():
        (process := FORK.Process(target=run, args=[failing])).start()
        process.join()
        assert process.exitcode in (0, 3, -signal.SIGKILL)
        assert_holds_its_offset(f"{failing}.kr", 10)
        with keyratio.open(f"{failing}.kr", "c") as store:
            consume(store, 110, 10)
        assert (assert_holds_its_offset(f"{failing}.kr", 10), journals(f"{failing}.kr")) == (110, [])
        if process.exitcode == 3:
            break
    assert failing > 40


@pytest.fixture
def crashed(store):
    """The journal of a store whose writer died, and where its records begin."""
    consume(store, 40)
    shutil.copytree(store.path, "s.kr", ignore=shutil.ignore_patterns("*lock*"))
    [journal] = journals("s.kr")
    return journal, connection_of(store).manifest().unflushed.journal._ends


def test_no_reader_sees_a_record_before_it_is_synced(store, monkeypatch):
    def sync(descriptor):
        with keyratio.open(store.path) as late:
            seen.append((early.checkpoints["offset"], late.checkpoints["offset"]))

    consume(store, 5)
    with keyratio.open(store.path) as early:
        seen = []
        monkeypatch.setattr(platform, "sync_data", sync)
        consume(store, 7)
        assert (seen, early.checkpoints["offset"]) == ([(5, 5), (6, 6)], 7)


def test_an_open_reader_takes_the_record_that_a_killed_writer_left_unmarked():
    def run():
        with keyratio.open("s.kr", "c", theta=0) as store:
            for number in range(9):
                if number == 8:
                    platform.sync_data = lambda descriptor: os.kill(os.getpid(), signal.SIGSTOP)
                with store.batch() as batch:
                    batch.add("a b", "x")

    (process := FORK.Process(target=run)).start()
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
    with keyratio.open("s.kr") as reader:
        before = [reader.counts("a b", "x").f_nu for _ in range(3)]
        process.kill()
        process.join()
        time.sleep(0.002)
        assert (before, reader.counts("a b", "x").f_nu) == ([8] * 3, 9)


@pytest.mark.parametrize("is_torn", [False, True])
def test_a_power_cut_loses_marks_but_no_commit(crashed, is_torn):
    journal, ends = crashed
    with journal.open("r+b") as file:
        for start in ends[-3:-1]:
            os.pwrite(file.fileno(), bytes(8), start)
        os.pwrite(file.fileno(), bytes(9 * is_torn), ends[-1] - 20)
    assert assert_holds_its_offset("s.kr") == 40 - is_torn
    with keyratio.open("s.kr", "c") as store:
        consume(store, 50)
    assert assert_holds_its_offset("s.kr") == 50


def test_damage_to_a_journal_never_gives_a_wrong_answer(crashed):
    (journal, ends), rng, errors = crashed, random.Random(0), 0
    sound = journal.read_bytes()
    damages = [sound[: ends[9]], sound[: ends[9]] + bytes(512) + sound[ends[9] + 512 :], None]
    for at in [ends[9], ends[-2], ends[-2] + 17, ends[-1] - 1, *rng.sample(range(ends[-1]), 20)]:
        damages.append(sound[:at] + bytes([sound[at] ^ 1 << rng.randrange(8)]) + sound[at + 1 :])
    for damaged in damages:
        journal.unlink() if damaged is None else journal.write_bytes(damaged)
        try:
            assert assert_holds_its_offset("s.kr") == 40
        except keyratio.DamagedError as error:
            assert "journal" in str(error)  # noqa: PT017
            errors += 1
    assert errors > 20


@pytest.mark.parametrize("job", ["compact", "start afresh", "add files"])
def test_what_a_dead_writer_left_is_taken_in(crashed, job):
    if job == "compact":
        keyratio.compact("s.kr")
    else:
        with keyratio.open("s.kr", "n" if job == "start afresh" else "c") as store:
            store.add_files(write("empty.txt", ""))
    assert (assert_holds_its_offset("s.kr"), journals("s.kr")) == (0 if job == "start afresh" else 40, [])


def test_a_journal_keeps_a_second_writer_out_though_the_lock_file_is_gone(store, cli):
    consume(store, 5)
    (store.path / "writer.lock").unlink()
    assert "another writer" in cli("add", store.path, write("a.txt", "a b"), status=1).stderr
    consume(store, 9)
    assert assert_holds_its_offset(store.path) == 9


def test_threads_read_whole_commits_beside_the_writer(new_store):
    def read(handle):
        last = 0
        while not done.is_set():
            counts = handle.counts("a b", "x")
            if not (last <= counts.f_nu == counts.f_de and counts.n_nu == 3 * counts.f_nu):
                wrong.append(counts)
            last = counts.f_nu

    store, done, wrong = new_store(memory="64KB"), threading.Event(), []
    with store.batch() as batch:
        batch.add("a b c first", "x")
    with keyratio.open(store.path) as reader:
        threads = [threading.Thread(target=read, args=[handle]) for handle in (store, reader, reader)]
        for thread in threads:
            thread.start()
        for number in range(3000 if STRESS else 300):
            with store.batch() as batch:
                batch.add(f"a b c {number}", "x")
        done.set()
        for thread in threads:
            thread.join()
        assert (wrong, contents(reader)) == ([], contents(store))
