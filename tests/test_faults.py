import contextlib
import gzip
import itertools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import lmdb
import pytest
from reference import STRESS, Model, contents, generated_lines, write

import keyratio
from keyratio.budget import Budget
from keyratio.kernel.counting.rows import LAST_KEY, Rows
from keyratio.storage import manifest
from keyratio.storage.checking import check
from keyratio.storage.draft import Draft
from keyratio.storage.environment import Environment, data_file

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def in_child(function, *arguments):
    process = FORK.Process(target=function, args=arguments)
    process.start()
    return process


def ingest(path, **options):
    with keyratio.open(path, "c", memory="256KB", **options) as store:
        store.add_files("labelled.txt.gz", "x", interval=0.005)
        store.add_files("other.txt", interval=0.005)


@pytest.fixture
def model():
    labelled, other = "\n".join(generated_lines(5000)), "\n".join(generated_lines(15_000, 1))
    write("labelled.txt.gz", gzip.compress(labelled.encode()))
    write("other.txt", other)
    return Model().add(labelled, "x").add(other)


def assert_no_abandoned_runs(store):
    with store.batch() as batch:
        batch.add("", "x")
    with store._connection.snapshot() as snapshot:
        assert set(snapshot.stored_run_ids()) == snapshot.manifest.run_ids()


def test_kills_at_random_moments(model):
    started = time.monotonic()
    ingest("undisturbed.kr")
    rng, kills, duration = random.Random(0), 0, time.monotonic() - started
    for attempt in itertools.count():
        while True:
            process = in_child(ingest, f"{attempt}.kr")
            process.join(rng.uniform(0, duration / 2))
            if process.exitcode == 0:
                break
            process.kill()
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL)
            kills += process.exitcode != 0
            if Path(f"{attempt}.kr/data.mdb").exists():
                assert check(Path(f"{attempt}.kr").resolve()) == []
        with keyratio.open(f"{attempt}.kr", "c") as store:
            model.assert_matches(store)
            assert_no_abandoned_runs(store)
        if kills >= (200 if STRESS else 8):
            break


@pytest.mark.parametrize("max_ledger", [None, "128KB"])
@pytest.mark.parametrize("change", ["batch", "theta"])
def test_a_failure_at_every_write(monkeypatch, max_ledger, change):
    def act(store):
        if change == "theta":
            return store.set_theta(4)
        with store.batch() as batch:
            batch.add_many(generated_lines(2500 if STRESS else 500, 9), "y")
            batch.checkpoints["done"] = 1

    with keyratio.open("base.kr", "c", theta=0, max_ledger=max_ledger) as store:
        for seed in range(4):  # so that a merge of several steps is due
            with store.batch() as batch:
                batch.add_many(generated_lines(700, seed), "x")
        before = contents(store)
    real_commit = Environment.write

    for failing in itertools.count():
        shutil.copytree("base.kr", f"{failing}.kr")
        writes = itertools.count()

        def commit(self, change, *more, writes=writes, failing=failing):
            def then_fail(transaction):
                change(transaction)
                raise lmdb.Error("Input/output error")

            real_commit(self, then_fail if next(writes) == failing else change, *more)

        monkeypatch.setattr(Environment, "write", commit)
        with keyratio.open(f"{failing}.kr", "c", memory="64KB") as store:
            try:
                act(store)
                break
            except keyratio.StoreError as error:
                message = str(error)
            assert "MB free" in message
            assert (contents(store), store.checkpoints, check(store.path)) == (before, {}, [])
            act(store)
            assert check(store.path) == []
            retried = contents(store)
    assert failing > 0
    with keyratio.open(f"{failing}.kr") as unharmed:
        assert contents(unharmed)[:2] == retried[:2]
        assert max_ledger or contents(unharmed) == retried


def fill_up(path):
    with pytest.raises(keyratio.StoreError, match="MB free"):
        ingest(path)
    assert check(Path(path).resolve()) == []


def test_a_file_that_cannot_grow(model):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (700_000, 700_000))
        fill_up("s.kr")

    process = in_child(limited)
    process.join()
    assert process.exitcode == 0
    ingest("s.kr")
    with keyratio.open("s.kr") as store:
        model.assert_matches(store)


@pytest.mark.skipif(not STRESS, reason="mounts a small disk")
def test_a_full_disk(model):
    os.mkdir("disk")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=800k", "tmpfs", "disk"]).returncode:
        pytest.skip("no right to mount")
    try:
        fill_up("disk/s.kr")
        subprocess.run(["mount", "-o", "remount,size=50m", "disk"], check=True)
        ingest("disk/s.kr")
        with keyratio.open("disk/s.kr") as store:
            model.assert_matches(store)
    finally:
        subprocess.run(["umount", "-l", "disk"], check=True)


def everything(path):
    with keyratio.open(path) as store:
        exhaustive = {} if store.info().frozen else {"estimator": "mle"}
        return contents(store), store.top("x", None, **exhaustive), dict(store.checkpoints), store.counts("w1 w1", "x")


def judge(path, expected):
    """Exits with 0 for right answers, 10 for a clear error, and 11 for a wrong answer."""
    with contextlib.suppress(keyratio.StoreError):
        os._exit(0 if everything(path) == expected else 11)
    os._exit(10)


@pytest.mark.parametrize("frozen", [False, True])
def test_damage_never_gives_a_wrong_answer(model, frozen):
    ingest("live.kr")
    with keyratio.open("live.kr", "c") as store:
        with store.batch() as batch:
            batch.checkpoints["offset"] = 5
        store.freeze("frozen.kr")
    keyratio.compact("live.kr")  # so that nearly every byte is in use
    path, rng, outcomes = Path("frozen.kr" if frozen else "live.kr"), random.Random(0), Counter()
    expected, sound = everything(path), data_file(path).read_bytes()
    for trial in range(200 if STRESS else 30):
        damaged, at = bytearray(sound), rng.randrange(len(sound))
        if trial % 3:
            damaged[at] ^= 1 << rng.randrange(8)
        else:
            del damaged[at if trial else 0 :]
        data_file(path).write_bytes(damaged)
        process = in_child(judge, path, expected)
        process.join()
        outcomes[process.exitcode] += 1
        if process.exitcode:
            assert check(path.resolve())
    assert set(outcomes) <= {0, 10}
    assert outcomes[10] > outcomes[0]


def test_last_pages_that_lmdb_never_wrote_are_no_damage():
    with keyratio.open("s.kr", "c") as store:
        store.add_files(write("a.txt", ["a b"] * 3), "x")
    with lmdb.open("s.kr", map_size=1 << 24, lib_version=0) as env:
        with env.begin(write=True) as transaction:
            transaction.put(b"z", bytes(500_000))
            transaction.delete(b"z")
        assert os.path.getsize("s.kr/data.mdb") < env.info()["last_pgno"] * env.stat()["psize"]
    assert keyratio.check("s.kr") == []
    with keyratio.open("s.kr", "c") as store:
        store.add_files(write("b.txt", ["a b", *generated_lines(3000)]), "x")
        assert (store.counts("a b", "x").f_nu, store.check()) == (4, [])


def test_damage_to_lmdbs_header_pages_never_rolls_back():
    for _ in range(2):
        with keyratio.open("s.kr", "c") as store, store.batch() as batch:
            batch.add_many(["w1 w1"] * 3, "x")
    expected, sound = everything("s.kr"), Path("s.kr/data.mdb").read_bytes()
    transaction_ids = (144, 144 + resource.getpagesize())
    for at, bit in itertools.product(transaction_ids, range(8)):
        write("s.kr/data.mdb", sound[:at] + bytes([sound[at] ^ 1 << bit]) + sound[at + 1 :])
        process = in_child(judge, "s.kr", expected)
        process.join()
        assert process.exitcode in (0, 10)


def test_a_newer_format_and_an_emptied_file(monkeypatch, cli):
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "FORMAT", 4)
        keyratio.open("s.kr", "c").close()
    assert "has format 4, and this keyratio reads up to format 3; upgrade" in cli("info", "s.kr", status=1).stderr
    write("s.kr/data.mdb", "")
    with pytest.raises(keyratio.DamagedError, match="empty"):
        keyratio.open("s.kr", "c")
    assert "empty" in cli("check", "s.kr", status=1).stderr


@pytest.mark.parametrize(("kind", "problem"), [("table", "disagree"), ("remainders", "add up"), ("labelled", "add up")])
def test_check_finds_sound_blocks_that_do_not_agree(kind, problem):
    with keyratio.open("s.kr", "c") as store:
        store.add_files(write("a.txt", generated_lines(300)), "x")
        store.add_files(write("b.txt", "no label\n"))
        assert store.check() == []
        draft = Draft(store._connection, Budget(1 << 20, 1))
        draft.write_run(kind, [(0, LAST_KEY, Rows.allocate(0))])
        draft.publish()
        assert problem in " ".join(store.check())
