import gzip
import json
import os
import signal
from pathlib import Path

import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from reference import Log, Model, generated_lines, write
from test_lakes import REPLACE, rows, save
from test_periods import assert_matches

import keyratio
from keyratio import distributed
from keyratio.jobs import cluster
from keyratio.reading.options import Reading
from keyratio.reading.source import Source
from keyratio.settings import Settings
from keyratio.tracking.bookmark import Bookmark
from keyratio.tracking.task import ReadTask

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("dask"))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=folder, **LOOPBACK) as local,
        Client(local) as client,
    ):
        yield client


@pytest.fixture
def model():
    model, lines = Model(), generated_lines(30_000)
    records = [{"text": line, "label": ["q", "p", None][at // 500 % 3]} for at, line in enumerate(lines[:9000])]
    write("in/a.jsonl", list(map(json.dumps, records)))
    write("in/b.txt", "\n".join(lines[9000:29_000]))
    write("in/c.txt.gz", gzip.compress("\n".join(lines[29_000:]).encode()))
    for record in records:
        model.add(record["text"], record["label"])
    return model.add("\n".join(lines[9000:]))


def test_a_live_store_counts_each_byte_once(client, model, new_store):
    store = new_store(memory="1MB")
    store.add_files(write("first.txt", "w1 w1\n"), "z")
    distributed.add_files(client, store, "in", split="128KB")
    model.add("w1 w1", "z").assert_matches(store)
    assert len(store.add_files("in").already_counted) == 3

    text = Path("in/b.txt").read_text()
    grown = text + "9 w1\n" + text
    write("in/b.txt", grown)
    distributed.add_files(client, store, "in", split="128KB")
    model.total.subtract(Model().add(text).total)
    model.add(grown).assert_matches(store)


def test_a_frozen_store(client, model):
    built = distributed.build(client, "out.kr", "in/a.jsonl", background=["in/b.txt", "in/c.txt.gz"], split="128KB")
    with keyratio.open("out.kr") as frozen:
        model.assert_matches(frozen)
        assert (built.promoted, frozen.check()) == (frozen.info().promoted, [])


def test_small_files_share_tasks_but_not_their_faults(client, store, monkeypatch):
    model, lines, submit, functions = Model(), generated_lines(300), client.submit, []
    monkeypatch.setattr(client, "submit", lambda *given, **more: functions.append(given[0]) or submit(*given, **more))
    for at, line in enumerate(lines):
        write(f"in/{'pq'[at // 200]}/{at}.txt", b"a b\n\xff\n" if at in (7, 250) else line)
        model.add("" if at in (7, 250) else line, "pq"[at // 200])
    with pytest.raises(keyratio.InputError) as raised:
        distributed.add_files(client, store, "in", label_from="folder")
    assert sorted(raised.value.added.failed) == ["in/p/7.txt", "in/q/250.txt"]
    model.assert_matches(store)
    assert functions.count(cluster.count_share) < 40
    for at, line in enumerate(lines):  # each last line goes on, so it is taken back first
        write(f"in/{'pq'[at // 200]}/{at}.txt", f"{line} more\n")
    distributed.add_files(client, store, "in", label_from="folder")
    model = Model()
    for at, line in enumerate(lines):
        model.add(f"{line} more", "pq"[at // 200])
    model.assert_matches(store)


def test_the_command_line_and_a_bad_line(client, model, cli):
    address = client.scheduler.address
    write("bad.txt", b"a b\n" * 100_000 + b"\xff\n")
    assert "bad.txt:100001: " in cli("add", "s.kr", "in", "bad.txt", "--scheduler", address, status=1).stderr
    with keyratio.open("s.kr") as store:
        model.assert_matches(store)


@pytest.mark.parametrize("stage", ["count_share", "reduce_live"])
def test_a_worker_killed_mid_job(client, model, store, stage):
    marker = str(Path("killed").resolve())

    class DieOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if str(key).startswith(stage) and finish == "memory" and not os.path.exists(marker):
                open(marker, "w").close()
                os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(DieOnce(), name="die")
    distributed.add_files(client, store, "in", split="128KB")
    client.wait_for_workers(2)
    client.unregister_worker_plugin("die")
    assert os.path.exists(marker)
    model.assert_matches(store)


@pytest.mark.parametrize("split", [1 << 17, 1 << 30])
def test_a_task_gives_the_same_counts_after_its_file_grew(split):
    log = Log()
    source = Source.at(log.append("a.log", 20_000), Reading(("x",)))
    _, tasks = cluster.survey(ReadTask(source, Bookmark.new(source)), Settings(), split)
    log.append("a.log", 50)
    assert sum(cluster.count_share(task, Settings(), 1 << 20, 4).shard.totals[0][2] for task in tasks) == 40_000
    write("a.log", Path("a.log").read_text().replace("n19999", "n00000"))
    assert "it changed" in str(cluster.count_share(tasks[-1], Settings(), 1 << 20, 4))


def test_rotated_logs_and_copies(client, store):
    log = Log()
    distributed.add_files(client, store, log.append(write("logs/a.log", ""), 200), "x")
    os.rename(log.append("logs/a.log", 5), "logs/a.log.1")
    write("logs/a.log.gz", gzip.compress(Path(log.append("logs/a.log", 5)).read_bytes()))
    assert list(distributed.add_files(client, store, "logs", "x").copies) == ["logs/a.log.gz"]
    log.assert_counted(store)
    assert distributed.build(client, "out.kr", "logs", "x").ngrams == 420


def test_a_lake_is_followed(client, store):
    kept = save("lake/day=2026-01-01/part-0.parquet", rows(1, "a b", "c d"))
    kept += save("lake/day=2026-01-02/part-0.parquet", rows(2, "e f"))
    save("lake/day=2026-01-02/part-1.parquet", rows(2, "g h"))
    distributed.add_files(client, store, "lake", **REPLACE)
    os.remove("lake/day=2026-01-02/part-1.parquet")
    new = save("lake/day=2026-01-02/part-2.parquet", rows(2, "i j"))
    assert distributed.add_files(client, store, "lake", **REPLACE).replaced == ["2026-01-02"]
    assert_matches(store, kept + new)


def test_a_file_that_is_rotated_before_a_retry(client, store, monkeypatch):
    log, reduced = Log(), cluster.Job.reduced

    def after_losing_the_workers(job, *arguments):
        os.rename("logs/a.log", "logs/a.log.1")
        log.append("logs/a.log", 5)
        client.restart_workers(list(client.nthreads()))
        return reduced(job, *arguments)

    log.append(write("logs/a.log", ""), 200)
    with monkeypatch.context() as patch:
        patch.setattr(cluster.Job, "reduced", after_losing_the_workers)
        with pytest.raises(keyratio.InputError, match="nothing was committed; run the same again"):
            distributed.add_files(client, store, "logs", "x")
    assert store.labels == []
    distributed.add_files(client, store, "logs", "x")
    log.assert_counted(store)


def test_a_lost_scheduler(store, monkeypatch):
    reduced = cluster.Job.reduced
    with LocalCluster(n_workers=1, **LOOPBACK) as local, Client(local, set_as_default=False) as client:
        monkeypatch.setattr(cluster.Job, "reduced", lambda *given: local.close() or reduced(*given))
        with pytest.raises(keyratio.Error, match="the cluster gave up"):
            distributed.add_files(client, store, write("a.txt", "a b\n"), "x")
    assert (store.labels, store.add_files("a.txt", "x").ngrams) == ([], 1)


def test_urls_and_patterns(client, store, web):
    lines = generated_lines(30_000)
    for stop in (20_000, 20_000, 30_000):
        write("site/a.log", [f"x {line}" for line in lines[:stop]])
        distributed.add_files(client, store, f"{web}/a.log", pattern=r"(?P<label>x) (?P<text>.*)", split="128KB")
        Model().add("\n".join(lines[:stop]), "x").assert_matches(store)
    with pytest.raises(keyratio.InputError, match="no line matches"):
        distributed.add_files(client, store, write("b.log", ["a b"]), pattern="nothing")


def test_periods(client, new_store):
    lines = [f"2026-01-0{1 + at // 700 % 5} {'xy'[at % 2]} {line}" for at, line in enumerate(generated_lines(20_000))]
    here, there = new_store(), new_store()
    options = {"pattern": r"(?P<time>\S+) (?P<label>\w) (?P<text>.*)", "per": "day", "keep": 4}
    for stop in (9000, 20_000):
        here.add_files(write("a.log", "\n".join(lines[:stop])), **options)
        distributed.add_files(client, there, "a.log", split="128KB", **options)
        assert there.periods == here.periods == [f"2026-01-0{day}" for day in range(2, 6)]
        for during in (None, *here.periods):
            assert there.top(k=None, during=during) == here.top(k=None, during=during)
    there.remove_files("a.log")
    assert (there.periods, there.labels) == ([], [])
