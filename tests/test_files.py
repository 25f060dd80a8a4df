"""A file is known by what it holds, whatever happens to it between runs."""

import bz2
import gzip
import json
import logging
import lzma
import os
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
import zstandard
from reference import Log, Model, contents, generated_lines, write

import keyratio
from keyratio.reading import stream
from keyratio.writing import ingestion

both_sizes = pytest.mark.parametrize("size", [2, 300], ids=["under 1 KB", "over 1 KB"])
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


@pytest.fixture
def log():
    os.mkdir("logs")
    return Log()


def compress(path, to=None):
    to = to or f"{path}.gz"
    write(to, COMPRESSORS[to.rpartition(".")[2]](Path(path).read_bytes()))
    os.remove(path)


def carry(path, to):
    """As mv does between filesystems."""
    time.sleep(0.01)
    shutil.copy2(path, to)
    os.remove(path)


def copytruncate(path, to, hole=False):
    shutil.copy(path, to)
    size = os.path.getsize(path)
    os.truncate(path, 0)
    os.truncate(path, size * hole)


def remount():
    shutil.copytree("logs", "copy")
    shutil.rmtree("logs")
    os.rename("copy", "logs")


MOVES = {
    "renamed": lambda: os.rename("logs/a.log", "logs/b.txt"),
    "moved": lambda: os.renames("logs/a.log", "logs/old/2027/x"),
    "moved to another disk": lambda: (os.mkdir("logs/disk"), carry("logs/a.log", "logs/disk/a.log")),
    "hard-linked": lambda: os.link("logs/a.log", "logs/0.txt"),
    "behind a symlink": lambda: (os.rename("logs/a.log", "a"), os.symlink("../a", "logs/link")),
    "remounted": remount,
    "replaced by its longer self": lambda: (shutil.copy2("logs/a.log", "new"), os.replace("new", "logs/a.log")),
    **{f"compressed as {x}": lambda x=x: compress("logs/a.log", f"logs/a.log.{x}") for x in COMPRESSORS},
}


@both_sizes
@pytest.mark.parametrize("growth", [0, 3])
@pytest.mark.parametrize("move", MOVES)
def test_a_file_that_moves(store, log, size, growth, move):
    store.add_files(log.append("logs/a.log", size), "x")
    log.append("logs/a.log", growth)
    MOVES[move]()
    assert store.add_files("logs", "x").ngrams == 2 * growth
    assert store.add_files("logs", "x").ngrams == 0
    log.assert_counted(store)
    assert len(store.files()) == 1


def rotate(mode, turn):
    if mode == "dateext":
        return os.rename("logs/app.log", f"logs/app.log-2027010{turn}")
    if mode == "dated stem":
        return copytruncate("logs/app.log", f"logs/app.2027-01-0{turn}.log")
    for number in range(turn, 0, -1):
        for suffix in ("", ".gz"):
            if os.path.exists(old := f"logs/app.log.{number}{suffix}"):
                os.rename(old, f"logs/app.log.{number + 1}{suffix}")
    if mode in ("copytruncate", "hole"):
        copytruncate("logs/app.log", "logs/app.log.1", mode == "hole")
    else:
        os.rename("logs/app.log", "logs/app.log.1")
    if os.path.exists(due := {"compress": "logs/app.log.1", "delaycompress": "logs/app.log.2"}.get(mode, "")):
        subprocess.run(["gzip", due], check=True)


@both_sizes
@pytest.mark.parametrize("named", ["logs", "logs/app.log"])
@pytest.mark.parametrize(
    "mode", ["rename", "copytruncate", "hole", "dateext", "dated stem", "compress", "delaycompress"]
)
def test_rotation(store, log, size, named, mode):
    log.append("logs/app.log", size)
    # Lines before and after each rotation, and whether a run follows it.
    for turn, (before, after, runs) in enumerate([(1, size, 1), (0, 1, 1), (size, 0, 1), (2, 2, 0), (1, size, 1)], 1):
        if turn == 1:
            store.add_files(named, "x")
        log.append("logs/app.log", before)
        rotate(mode, turn)
        log.append("logs/app.log", after)
        if runs:
            store.add_files(named, "x")
            log.assert_counted(store)
    assert store.add_files(named, "x").ngrams == 0


def test_siblings_count_only_for_the_named_log(store, log):
    Log().append("logs/app.log.1", 3, "older")
    store.add_files(log.append("logs/app.log", 2), "x")
    rotate("rename", 1)
    for path in ("logs/app.log", "logs/app.log.1"):  # the daemon has yet to reopen its log
        log.append(path, 2)
        Log().append("logs/app.log.notes", 1, "other")
        store.add_files("logs/app.log", "x")
        log.assert_counted(store)


@pytest.mark.parametrize("mode", ["rename", "compress", "copytruncate", "hole"])
@pytest.mark.parametrize("named", ["logs", "logs/app.log"])
@pytest.mark.parametrize("text", ["all well\n", "server started\nrequest {}\n"])
def test_logs_that_begin_alike(store, mode, named, text):
    model = Model()
    for turn in range(1, 5):
        with open(write("logs/app.log", "") if turn == 1 else "logs/app.log", "a") as file:
            file.write(text.format(turn))
        store.add_files(named, "x")
        model.add(text.format(turn), "x").assert_matches(store)
        rotate(mode, turn)


@both_sizes
def test_a_log_rotated_out_of_sight(store, log, size):
    for move in (lambda: os.rename("logs/app.log", "away"), lambda: os.remove("logs/app.log"), lambda: None):
        store.add_files(log.append("logs/app.log", size), "x")
        move()
    assert store.add_files("away", "x").ngrams == 0
    log.assert_counted(store)


@pytest.mark.parametrize(("size", "name"), [(2, "a.log.1"), (2, "a.log.gz"), (300, "a.log.1"), (300, "other.txt")])
@pytest.mark.parametrize("growth", [0, 2])
def test_a_copy_adds_only_what_is_new(store, log, size, name, growth, caplog):
    store.add_files(log.append("logs/a.log", size), "x")
    shutil.copy("logs/a.log", "copy")
    log.append("copy", growth)
    compress("copy", f"logs/{name}") if name.endswith("gz") else os.rename("copy", f"logs/{name}")
    added = store.add_files(f"logs/{name}", "x")
    assert (added.ngrams, added.copies) == (2 * growth, {f"logs/{name}": os.path.realpath("logs/a.log")})
    assert "--again" in caplog.text
    log.append("logs/a.log", 1)  # the two part ways
    store.add_files("logs", "x")
    log.assert_counted(store)
    assert store.add_files(f"logs/{name}", "x", again=True).ngrams == 2 * (size + growth)


@both_sizes
@pytest.mark.parametrize("counted_first", [False, True])
def test_copies_taken_while_the_file_grew(store, log, size, counted_first):
    for name in ("a.log.1", "a.log.2", "a.log.3"):
        log.append("logs/a.log", size)
        shutil.copy("logs/a.log", f"logs/{name}")
        if counted_first and name == "a.log.2":
            store.add_files("logs/a.log", "x")
    compress("logs/a.log.1")
    log.append("logs/a.log", 1)
    store.add_files("logs", "x")
    log.assert_counted(store)
    keyratio.build("built.kr", "logs", "x")
    with keyratio.open("built.kr") as built:
        assert contents(built) == contents(store)


def test_files_that_both_count(store):
    small, large, header = "a b\n", "\n".join(generated_lines(300)) + "\n", "\n".join(generated_lines(200, 1)) + "\n"
    model = Model()

    def add(files, label="x"):
        store.add_files([write(name, text) for name, text in files.items()], label)
        for text in files.values():
            model.add(text, label)
        model.assert_matches(store)

    add({"one.txt": large, "two.txt": large, "data1": small, "data10": small})
    add({"present.txt": small})
    for name in ("msg-1", "msg-2", "job", "job.err", "day.log-20270101", "day.log-20270102"):  # inodes are used again
        add({name: small})
        os.remove(name)
    add({"one.txt.1": large}, "y")
    for number in range(3):
        add({f"headed{number}": header + f"line {number}\n"})
    shutil.copy("one.txt", "three.txt")
    store.add_files(["one.txt", "two.txt", "three.txt"], "x")
    model.add(large, "x").assert_matches(store)


EDITS = {
    "in place": "sed 1s/line/LINE/ logs/a.log > new; cat new > logs/a.log",
    "sed -i": "sed -i 1s/line/LINE/ logs/a.log",
    "with a backup": "sed -i.bak 1s/line/LINE/ logs/a.log",
    "after a copy": "cp logs/a.log logs/a.log.old; sed 1s/line/LINE/ logs/a.log.old > logs/a.log",
    "trimmed": "tail -n +2 logs/a.log | tail -n 20 > new; mv new logs/a.log",
    "cut short": "truncate -s 10 logs/a.log",
}


@both_sizes
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_file_is_refused_and_blocks_no_other(store, log, size, edit):
    store.add_files(log.append("logs/a.log", size), "x")
    subprocess.run(EDITS[edit], shell=True, check=True)
    for _ in range(2):
        log.append("logs/b.log", 1)
        with pytest.raises(
            keyratio.InputError, match=r"logs/a\.log: it has been rewritten.*--if-rewritten new"
        ) as error:
            store.add_files("logs", "x")
        assert (error.value.added.ngrams, list(error.value.added.failed)) == (2, ["logs/a.log"])
    log.assert_counted(store)
    log.model.add(Path("logs/a.log").read_text(), "x")
    for _ in range(2):
        store.add_files("logs", "x", if_rewritten="new")
        log.assert_counted(store)


WHOLE = {
    "a.jsonl": "".join(json.dumps({"text": f"é {n}", "label": "x"}, ensure_ascii=False) + "\n" for n in range(3)),
    "a.json": json.dumps([{"text": f"é {n}", "label": "x", "n": 1.5} for n in range(3)]),
    "a.csv": 'text,id,label\n"a b\nc d",1,x\né f,2,x\n',
    "a.conll": "a O\nb O\nc B-LOC\n\né O\nb O\nc B-LOC\n",
    "a.txt": "a b\nc é 東京\n",
}


@pytest.mark.parametrize("suffix", ["", *COMPRESSORS])
@pytest.mark.parametrize("name", WHOLE)
def test_a_file_counted_after_every_byte(new_store, name, suffix):
    data, path = COMPRESSORS.get(suffix, bytes)(WHOLE[name].encode()), f"{name}.{suffix}".rstrip(".")
    grown, once = new_store(theta=0), new_store(theta=0)
    waited = [grown.add_files(write(path, data[:end])).waiting for end in range(0, len(data), 5 if suffix else 1)]
    assert any(waited)
    assert not grown.add_files(write(path, data)).waiting
    once.add_files(path)
    assert contents(grown) == contents(once)


def test_what_is_whole_counts_and_the_rest_waits(cli):
    lines = generated_lines(5000)
    packed = gzip.compress("\n".join(lines).encode())
    pd.DataFrame({"text": ["a b"]}).to_parquet("whole")
    write("in/a.gz", packed[: len(packed) // 2])
    write("in/b.jsonl", '{"text": "a b"}\n{"text": "c')
    write("in/c.parquet", Path("whole").read_bytes()[:-20])
    for _ in range(2):
        done = cli("add", "s.kr", "in", "--json")
        assert done.stderr.count("the rest waits") == len(json.loads(done.stdout)["waiting"]) == 3
    (counted,) = (
        row for row in map(json.loads, cli("info", "s.kr", "--files", "--json").stdout.splitlines()) if row["lines"] > 9
    )
    with keyratio.open("s.kr") as store:
        Model().add("\n".join([*lines[: counted["lines"]], "a b"])).assert_matches(store)
    assert "is it complete" in cli("build", "out.kr", "in/a.gz", "--label", "x", status=1).stderr


@pytest.mark.parametrize("memory", ["64KB", "256MB"])
def test_failures_block_no_other_file(cli, memory):
    good, long_line = generated_lines(3000), " ".join(generated_lines(9000, 1)).encode()
    write("in/a.txt", good[:1500])
    write("in/b.txt", long_line + b" \xff\n")
    write("in/c.jsonl", '{"text": "a b"}\nnot json\n')
    write("in/d.txt", good[1500:])
    errors = cli("add", "s.kr", "missing.txt", "in", "--memory", memory, status=1).stderr.splitlines()[-3:]
    assert [line.removeprefix("error: ").split(":")[0] for line in errors] == ["missing.txt", "in/b.txt", "in/c.jsonl"]
    with keyratio.open("s.kr") as store:
        Model().add("\n".join(good)).assert_matches(store)


@pytest.mark.parametrize("memory", ["64KB", "256MB"])
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
def test_a_bad_record_is_skipped_whole(new_store, memory, name):
    good, store = " ".join(generated_lines(6000)), new_store(memory=memory)
    form = {"a.txt": b"%s\n", "a.jsonl": b'{"text": "%s"}\n', "a.csv": b"%s\n"}[name]
    texts = [b"a b", good.encode() + b" \xff " + good.encode(), good.encode()]
    added = store.add_files(
        write(name, b"text\n" * (name == "a.csv") + b"".join(form % text for text in texts)), skip_bad=True
    )
    assert added.bad_records == 1
    Model().add("a b").add(good).assert_matches(store)


@pytest.mark.parametrize("resume_with_again", [False, True])
def test_an_interrupted_again_resumes(new_store, resume_with_again):
    store, stop = new_store(threads=1), threading.Event()
    files = [write(f"{name}.txt", f"{name} {name}\n") for name in "abc"]
    store.add_files(files, "x")
    assert store.add_files(files, "x", again=True, stop=stop, progress=lambda *_: stop.set()).stopped
    store.add_files(files, "x", again=resume_with_again)
    assert [store.counts(f"{name} {name}", "x").f_nu for name in "abc"] == [2, 2, 2]
    store.add_files(files, "x", again=True)
    assert [file.times for file in store.files()] == [3, 3, 3]


def test_a_rerun_with_another_format(store):
    store.add_files(write("a.csv", "text\na b\n"))
    assert store.add_files("a.csv", format="csv").already_counted == ["a.csv"]
    with pytest.raises(keyratio.InputError, match=r"as csv.*format='text'"):
        store.add_files("a.csv", format="text")


def test_rotation_in_the_middle_of_a_run(new_store, log):
    store = new_store(memory="256KB", threads=1)
    log.append("logs/app.log", 20_000)
    log.append("logs/z.log", 2)

    def rotate_once(done, _):
        if not os.path.exists("logs/app.log.1"):
            copytruncate("logs/app.log", "logs/app.log.1")
            log.append("logs/app.log", 20_000)
            os.rename("logs/z.log", "logs/z.log.1")
            log.append("logs/z.log", 2)

    assert set(store.add_files("logs", "x", progress=rotate_once).waiting) == {"logs/app.log", "logs/z.log"}
    store.add_files("logs", "x")
    log.assert_counted(store)


@pytest.mark.parametrize("growth", [0, 2])
def test_a_run_between_the_copy_and_the_truncation(store, log, growth):
    store.add_files(log.append("logs/app.log", 3), "x")
    shutil.copy(log.append("logs/app.log", growth), "logs/app.log.1")
    store.add_files("logs", "x")
    store.add_files(log.append(write("logs/app.log", ""), 2), "x")
    log.assert_counted(store)


@pytest.mark.parametrize("replace", ["sed -i s/none/x/ logs/a.log", "cp -r logs new; rm -r logs; mv new logs"])
def test_a_small_file_replaced_by_the_same_bytes(store, log, replace):
    store.add_files(log.append("logs/a.log", 1), "x")
    for _ in range(3):
        subprocess.run(replace, shell=True, check=True)
        assert store.add_files("logs", "x").ngrams == 0


@pytest.mark.parametrize("name", ["app.log.bak", "app.old", None])
def test_the_end_of_a_named_log_is_found_under_any_name(store, log, name):
    if not name:
        os.symlink(os.path.basename(write("logs/day1", "")), "logs/app.log")
    store.add_files(log.append("logs/app.log", 200), "x")
    log.append("logs/app.log", 1)
    os.rename("logs/app.log", f"logs/{name}")
    if not name:
        os.symlink("day2", "logs/app.log")
    assert not store.add_files(log.append("logs/app.log", 1), "x").notes
    log.assert_counted(store)
    os.rename("logs/app.log", "away")
    assert not name or "was not found" in store.add_files(log.append("logs/app.log", 1), "x").notes[0]


def test_a_log_that_is_seen_empty_starts_afresh(store, log):
    for size in (3, 0, 2):
        store.add_files(log.append(write("logs/app.log", ""), size), "x")
    log.assert_counted(store)


def test_many_files_go_in_rounds(new_store, log, monkeypatch):
    monkeypatch.setattr(ingestion, "_FEWEST_FILES", 3)
    store = new_store(memory="64KB")
    for number in range(20):
        log.append(f"logs/{number}.log", 1 + number)
    store.add_files("logs", "x")
    for number in range(20):
        os.rename(log.append(f"logs/{number}.log", 1), f"logs/z{number}")
        log.append(f"logs/{number}.log", 2)
    store.add_files("logs", "x")
    log.assert_counted(store)
    assert store.add_files("logs", "x", again=True).ngrams == 2 * log.written


def test_a_rerun_reads_no_unchanged_file(store, log, monkeypatch):
    for number in range(50):
        log.append(f"logs/{number}.log", 1 + number)
    shutil.copy("logs/9.log", "logs/9.log.1")
    store.add_files("logs", "x")
    os.rename("logs", "moved")
    monkeypatch.setattr(stream, "FileIO", pytest.fail)
    assert len(store.add_files("moved", "x").already_counted) == 51


def test_a_dry_run_changes_nothing(cli, store):
    write("a.txt", "a b c\n")
    assert "Would add 2 n-grams from 1 file" in cli("add", "new.kr", "a.txt", "--dry-run").stderr
    assert not os.path.exists("new.kr")
    store.add_files("a.txt")
    write("a.txt", "a b c\nd e\n")
    assert json.loads(cli("add", store.path, "a.txt", "--dry-run", "--json").stdout)["ngrams"] == 1
    assert store.add_files("a.txt").ngrams == 1


def test_events_reach_the_logger(store, caplog):
    with caplog.at_level(logging.DEBUG, "keyratio"):
        store.add_files(write("a\n.jsonl", '{"text": "a b"}\n{'))
    assert [(record.levelname, record.message.split()[0]) for record in caplog.records] == [
        ("INFO", "counted"),
        ("WARNING", r"'a\n.jsonl':"),
        ("DEBUG", "committed"),
    ]


def test_progress_reaches_the_end_of_many_small_files(store):
    sizes, told = [os.path.getsize(write(f"in/{n}.txt", f"line {n}\n")) for n in range(300)], []
    store.add_files("in", progress=lambda *numbers: told.append(numbers))
    assert (told[-1], told) == ((sum(sizes), sum(sizes)), sorted(told))
