"""Closing, signals, locks, mounts, permissions and names."""

import contextlib
import multiprocessing
import os
import random
import shutil
import signal
import stat
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from reference import STRESS, Model, contents, generated_lines, write

import keyratio
from keyratio.storage import environment
from keyratio.storage.checking import check
from keyratio.store import connection_of

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def add(store, count=1, filler=()):
    with store.batch() as batch:
        batch.add_many(["a b"] * count, "x")
        batch.add_many(filler)


def exit_code_of(function, *arguments):
    process = FORK.Process(target=function, args=arguments)
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode


def test_closing_while_another_thread_commits():
    rng, committed, filler = random.Random(0), 0, generated_lines(300)

    def commit_until_closed(store):
        nonlocal committed
        with pytest.raises(keyratio.UsageError, match="closed"):  # noqa: PT012
            while True:
                add(store, 1, filler)
                committed += 1

    for _ in range(200 if STRESS else 25):
        with ThreadPoolExecutor(1) as pool:
            with keyratio.open("s.kr", "c", memory="64KB") as store:
                writing = pool.submit(commit_until_closed, store)
                time.sleep(rng.uniform(0, 0.04))
            writing.result()
        assert check(Path("s.kr").resolve()) == []
    with keyratio.open("s.kr") as store:
        assert store.counts("a b", "x").f_nu == committed


def test_closing_from_a_signal_handler():
    def run():
        for delay in range(1, 40):
            store = keyratio.open("s.kr", "c")
            signal.signal(signal.SIGALRM, lambda *_, store=store: store.close())
            signal.setitimer(signal.ITIMER_REAL, delay / 5000)
            with contextlib.suppress(keyratio.UsageError):
                while True:
                    add(store)
                    store.top("x")

    assert exit_code_of(run) == 0
    assert check(Path("s.kr").resolve()) == []


def test_ctrl_c_at_random_moments():
    def run():
        rng, committed, late, tries = random.Random(0), 0, 0, 200 if STRESS else 40
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        # Python drops an exception that falls in a finalizer, and a user then presses again.
        sys.unraisablehook = lambda lost: (
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            if lost.exc_type is KeyboardInterrupt
            else sys.__unraisablehook__(lost)
        )
        for number in range(tries):
            store, batch = keyratio.open("s.kr", "c"), None
            add(store)
            committed += 1
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.001, 0.01))
                while True:
                    if number % 2:
                        store.ratios(["a b"], "x"), store.counts("a b", "x")
                        continue
                    with store.batch() as batch:
                        batch.add("a b", "x")
                    committed, batch = committed + 1, None
            except KeyboardInterrupt:
                late += bool(batch and batch.committed)
                assert store.counts("a b", "x").f_nu == committed + late
                closer = threading.Thread(target=store.close, daemon=True)
                closer.start()
                closer.join(10)
                assert not closer.is_alive()
        assert late <= tries // 20

    assert exit_code_of(run) == 0


def test_a_ctrl_c_inside_the_commit_comes_after_it(store, monkeypatch):
    real = environment.Environment.write
    monkeypatch.setattr(environment.Environment, "write", lambda *all: (signal.raise_signal(signal.SIGINT), real(*all)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        add(store)
        with pytest.raises(KeyboardInterrupt):
            time.sleep(10)
    finally:
        monkeypatch.undo()
        signal.signal(signal.SIGINT, previous)
    assert store.counts("a b", "x").f_nu == 1


def test_touching_the_lock_file_lets_no_writer_in(store, cli):
    (store.path / "writer.lock").open("a").close()
    assert "another writer" in cli("add", store.path, write("a.txt", "a b"), status=1).stderr
    (store.path / "writer.lock").unlink()
    cli("add", store.path, "a.txt", "--label", "x")
    with pytest.raises(keyratio.LockedError, match="another writer got in"):
        add(store)
    assert store.counts("a b", "x").f_nu == 1


def test_a_store_that_is_renamed_while_open(new_store):
    with new_store("s.kr") as first:
        add(first)
    with keyratio.open("s.kr") as reader:
        os.rename("s.kr", "old.kr")
        new, old = new_store("s.kr"), new_store("old.kr")
        add(new, 10)
        add(old, 100)
        assert [store.counts("a b", "x").f_nu for store in (new, old, reader)] == [10, 101, 101]
        assert exit_code_of(lambda: sys.exit(reader.counts("a b", "x").f_nu)) == 101


@contextlib.contextmanager
def mounted(folder, *arguments):
    os.mkdir(folder)
    if not shutil.which("mount") or subprocess.run(["mount", *arguments, folder]).returncode:
        pytest.skip("no right to mount")
    try:
        yield
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


@pytest.mark.skipif(not STRESS, reason="mounts a folder")
def test_a_read_only_mount_beside_a_writer(new_store):
    def rank():
        with keyratio.open("view") as store:
            while not os.path.exists("done"):
                store.top("y", estimator="mle")

    store = new_store("s.kr")
    store.add_files(write("a.txt", generated_lines(50_000)), "y")
    with mounted("view", "--bind", "-o", "ro", "s.kr"):
        readers = [FORK.Process(target=rank) for _ in range(2)]
        for reader in readers:
            reader.start()
        for seed in range(200):
            with store.batch() as batch:
                batch.add_many(generated_lines(2000, seed), "y")
        write("done", "")
        for reader in readers:
            reader.join()
            assert reader.exitcode == 0


def test_two_containers_with_one_process_id(store):
    def contained(flag):
        script = f"""
import keyratio, sys
with keyratio.open("s.kr", "{flag}") as store:
    for line in sys.stdin:
        if line.strip():
            with store.batch() as batch:
                batch.add("a b", "x")
        print(store.counts("a b", "x").f_nu, flush=True)"""
        command = ["unshare", "--pid", "--fork", sys.executable, "-c", script]
        return subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True)

    def answer(process, line=""):
        print(line, file=process.stdin, flush=True)
        return int(process.stdout.readline())

    if not shutil.which("unshare") or subprocess.run(["unshare", "--pid", "--fork", "true"]).returncode:
        pytest.skip("no right to make a namespace")
    add(store)
    store.backup("s.kr")
    with contained("c") as writer:
        assert answer(writer) == 1
        with contained("r") as reader:
            for count in range(2, 30):
                assert answer(writer, "add") == answer(reader) == count
    with contained("r") as first:
        assert answer(first) == 29
        with contained("r") as second, contained("c") as writer:
            assert answer(second) == 29
            assert "under the same process id, 1; start the writer before" in writer.communicate()[1]
        assert answer(first) == 29


@pytest.mark.skipif(not STRESS, reason="mounts a small disk")
def test_a_nearly_full_disk(cli):
    write("a.txt", generated_lines(100))
    with mounted("disk", "-t", "tmpfs", "-o", "size=256k", "tmpfs"):
        for free in range(0, 80, 4):
            write("disk/filler", bytes(256 - free << 10))
            assert "MB free" in cli("add", "disk/s.kr", "a.txt", status=1).stderr
            shutil.rmtree("disk/s.kr")


def test_check_tells_its_own_failure_from_damage(store, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(write(os.path.realpath("site/sitecustomize.py"), "print('hi')")))
    assert store.check() == []
    write("site/sitecustomize.py", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(keyratio.Error, match="could not be checked") as error:
        store.check()
    assert "damaged" not in str(error.value)


def test_damaged_tree_pages_are_errors():
    with keyratio.open("s.kr", "c", theta=0) as store:
        for seed in range(2):
            store.add_files(write(f"{seed}.txt", generated_lines(8000, seed, 10**6)), "x")
        expected = contents(store)

    def use():
        with contextlib.suppress(keyratio.DamagedError), keyratio.open("s.kr", "c") as store:
            assert contents(store) == expected
            add(store)

    sound, size, rng = Path("s.kr/data.mdb").read_bytes(), os.sysconf("SC_PAGE_SIZE"), random.Random(0)
    tree = [
        at
        for at in range(0, len(sound), size)
        if struct.unpack_from("<Q2xH", sound, at) in [(at // size, 1), (at // size, 2)]
    ]
    assert len(tree) > 5
    for at in tree:
        for start, junk in [(0, bytes(size)), (12, rng.randbytes(40)), (size // 2, rng.randbytes(size // 2))]:
            write("s.kr/data.mdb", sound[: at + start] + junk + sound[at + start + len(junk) :])
            assert exit_code_of(use) == 0


def test_growing_behind_a_long_snapshot_blocks_no_reader(new_store, monkeypatch):
    monkeypatch.setattr(environment, "FIRST_MAP_SIZE", 1 << 16)
    store = new_store()
    add(store)
    with ThreadPoolExecutor(2) as pool:
        with connection_of(store).snapshot():
            growing = pool.submit(add, store, 1, generated_lines(60_000))  # too much for a journal
            for _ in range(20):
                time.sleep(0.01)
                assert pool.submit(store.counts, "a b", "x").result(10).f_nu == 1
            assert not growing.done()
        growing.result()
    assert store.counts("a b", "x").f_nu == 2


def access(path):
    status = os.stat(path)
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


def test_owner_and_mode_are_kept(new_store):
    with new_store("s.kr") as store:
        add(store, 3)
        store.freeze("public.kr")
        store.export("x", "a.csv")
        for path in ("s.kr/data.mdb", "public.kr", "a.csv"):
            os.chmod(path, 0o600 if "mdb" in path else 0o640)
            os.chown(path, *((1234, 1234) if os.geteuid() == 0 else (-1, -1)))
        before = list(map(access, ("s.kr/data.mdb", "public.kr", "a.csv")))
        os.symlink("a.csv", "link.csv")
        add(store)
        store.export("x", "link.csv")
        store.freeze("public.kr")
        store.freeze("private.kr")
        store.backup("backup.kr")
    keyratio.compact("s.kr")
    keyratio.merge("merged.kr", ["s.kr"])
    assert list(map(access, ("s.kr/data.mdb", "public.kr", "a.csv"))) == before
    assert {access(path)[0] for path in ("private.kr", "backup.kr/data.mdb", "merged.kr/data.mdb")} == {0o600}
    assert os.path.islink("link.csv")
    assert ",4,4" in Path("a.csv").read_text()


@pytest.mark.parametrize("url", ["memory://x", Path("s3://bucket/x")])
def test_a_url_is_no_path_for_a_store(url):
    with pytest.raises(keyratio.UsageError, match="URL"):
        keyratio.open(url, "c")
    assert os.listdir() == []


def test_the_next_job_clears_up_after_a_killed_one():
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    write("a.txt", "a b\n")
    assert exit_code_of(lambda: keyratio.build("out.kr", "a.txt", "x", progress=die)) == -signal.SIGKILL
    assert len(os.listdir()) == 2
    keyratio.build("out.kr", "a.txt", "x", theta=0, progress=lambda *_: keyratio.build("inner.kr", "a.txt", "x"))
    assert sorted(os.listdir()) == ["a.txt", "inner.kr", "out.kr"]
    with keyratio.open("out.kr") as store:
        Model().add("a b", "x").assert_matches(store)
