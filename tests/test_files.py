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
from keyratio.ingest.file_pass import FilePass
from keyratio.reading import source
from keyratio.store import connection_of
from keyratio.system import scratch
from keyratio.tracking.siblings import add_siblings

both_sizes = pytest.mark.parametrize("size", [2, 300], ids=["under 1 KB", "over 1 KB"])
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


@pytest.fixture
def log():
    os.mkdir("logs")
    return Log()


def refused(store, paths, remedy, **options):
    """The paths that a run refuses. Running it again must change nothing."""
    totals = []
    for _ in range(2):
        with pytest.raises(keyratio.InputError, match=remedy) as raised:
            store.add_files(paths, "x", **options)
        totals.append(store.info().totals)
    assert totals[0] == totals[1]
    return list(raised.value.added.failed)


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
@pytest.mark.parametrize("text", ["all well\n", "all well\n" * 200, "server started\nrequest {}\n"], ids=len)
def test_logs_that_begin_alike(store, mode, named, text):
    model, is_ambiguous = Model(), len(text) > 1024 or ("{}" not in text and mode in ("compress", "copytruncate"))
    for turn in range(1, 5):
        with open(write("logs/app.log", "") if turn == 1 else "logs/app.log", "a") as file:
            file.write(text.format(turn))
        if is_ambiguous and turn > 1:
            assert refused(store, named, "--if-copy count")
            model.assert_matches(store)
        store.add_files(named, "x", if_copy="count" if is_ambiguous else "refuse")
        model.add(text.format(turn), "x").assert_matches(store)
        rotate(mode, turn)


@both_sizes
def test_a_log_rotated_out_of_sight(store, log, size):
    store.add_files(log.append("logs/app.log", size), "x")
    for move in (lambda: os.rename(log.append("logs/app.log", 1), "away"), lambda: os.remove("logs/app.log")):
        move()
        assert refused(store, log.append("logs/app.log", size), "--if-rewritten new") == ["logs/app.log"]
        store.add_files("logs/app.log", "x", if_rewritten="new")
    assert store.add_files("away", "x").ngrams == 2
    log.assert_counted(store)
    assert [file.state for file in store.files()] == ["counted", "counted", "replaced"]


@both_sizes
@pytest.mark.parametrize("mode", ["rename", "copytruncate", "compress"])
def test_a_folder_of_links_to_logs(store, log, size, mode):
    Log().append("logs/app.log.1", 3, "older")
    os.mkdir("links")
    os.symlink(os.path.abspath(log.append("logs/app.log", size)), "links/pod.log")
    for turn in range(1, 4):
        assert not store.add_files("links", "x").waiting
        log.assert_counted(store)
        log.append("logs/app.log", 1)
        rotate(mode, turn)
        log.append("logs/app.log", size)


@pytest.mark.parametrize("lines", [3, 200])
def test_a_log_that_is_copied_and_emptied_just_after_it_is_listed(store, log, monkeypatch, lines):
    def rotate_first(sources, catalog):
        shutil.copy(log.append("logs/app.log", 5), "logs/app.log.1")
        os.truncate("logs/app.log", 0)
        add_siblings(sources, catalog)

    for _ in range(2):
        shutil.copy("logs/app.log", "logs/app.log.1") if os.path.exists("logs/app.log") else None
        store.add_files(log.append(write("logs/app.log", ""), lines), "x")
    os.rename("logs/app.log.1", "logs/app.log.2")
    with monkeypatch.context() as patch:
        patch.setattr("keyratio.tracking.plan.add_siblings", rotate_first)
        store.add_files("logs/app.log", "x")
    store.add_files("logs/app.log", "x")
    log.assert_counted(store)


def test_a_rotation_that_is_filled_just_after_it_is_planned(store, log, monkeypatch):
    def copy_first(file_pass, *arguments):
        shutil.copy("logs/app.log", "logs/app.log.1")
        os.truncate("logs/app.log", 0)
        run(file_pass, *arguments)

    store.add_files(os.path.dirname(log.append("logs/app.log", 80)), "x")
    write("logs/app.log.1", "")
    with monkeypatch.context() as patch:
        run = FilePass.run
        patch.setattr(FilePass, "run", copy_first)
        store.add_files("logs", "x")
    store.add_files("logs", "x")
    log.assert_counted(store)


def test_a_compressed_rotation_that_is_met_before_it_is_filled(store, log):
    os.rename(log.append("logs/app.log", 160), "logs/app.log.1")
    log.append("logs/app.log", 3)
    write("logs/app.log.1.gz", "")
    store.add_files("logs", "x")
    with open("logs/app.log.1", "rb") as plain, open("logs/app.log.1.gz", "wb") as packed:
        packed.write(gzip.compress(plain.read()))
    os.remove("logs/app.log.1")
    os.rename("logs/app.log.1.gz", "logs/app.log.2.gz")
    store.add_files("logs", "x")
    log.assert_counted(store)


@pytest.mark.parametrize("lines", [3, 90_000])
def test_a_file_whose_inode_another_takes_just_after_it_is_planned(store, monkeypatch, lines):
    def replace_first(file_pass, *arguments):
        time.sleep(0.02)
        os.remove("a.txt")
        write("a.txt", ["c d"] * lines)
        run(file_pass, *arguments)

    run = FilePass.run
    monkeypatch.setattr(FilePass, "run", replace_first)
    added = store.add_files(write("a.txt", ["a b"] * lines))
    assert (added.ngrams, list(added.waiting)) == (0, ["a.txt"])


def test_a_rotation_that_include_hides(store, log):
    store.add_files(os.path.dirname(log.append("logs/app.log", 200)), "x", include="*.log")
    os.rename(log.append("logs/app.log", 5), "logs/app.log.1")
    store.add_files(os.path.dirname(log.append("logs/app.log", 5)), "x", include="*.log")
    log.assert_counted(store)


def test_a_file_that_is_edited_while_its_folder_moves(store, log):
    store.add_files([log.append(write(f"in/{name}.txt", ""), 3) for name in "ab"], "x")
    os.rename("in", "moved")
    write("moved/b.txt", "another version\n")
    for _ in range(2):
        with pytest.raises(keyratio.InputError, match=r"b\.txt: it has been rewritten"):
            store.add_files("moved", "x")
    log.assert_counted(store)


def test_an_atomic_save_that_a_run_sees_halfway(store, log):
    store.add_files(os.path.dirname(log.append("logs/a.txt", 200)), "x")
    log.append(shutil.copy("logs/a.txt", "logs/a.txt.tmp"), 1)
    store.add_files("logs", "x")
    os.rename("logs/a.txt.tmp", "logs/a.txt")
    store.add_files("logs", "x")
    log.assert_counted(store)


def test_a_link_that_comes_to_lead_elsewhere(store, log):
    def export(name):
        os.symlink(name, "new")
        os.replace("new", "latest")

    export(log.append("one", 200))
    store.add_files("latest", "x")
    export(log.append(shutil.copy("one", "two"), 2))
    assert store.add_files("latest", "x").ngrams == 4
    os.remove("two")
    export(write("three", "other lines\n"))
    assert refused(store, "latest", "rewritten")
    log.assert_counted(store)


SAVES = {
    "atomically": "cat logs/a.txt more > new; mv new logs/a.txt",
    "as vim does": "mv logs/a.txt logs/a.txt~; cat logs/a.txt~ more > logs/a.txt",
    "after a copy": "cp logs/a.txt logs/a.txt.bak; cat more >> logs/a.txt",
    "as sed does": "sed -i.bak '$r more' logs/a.txt",
    "in a fresh clone": "cp -r logs new; rm -r logs; mv new logs; cat more >> logs/a.txt",
}


@both_sizes
@pytest.mark.parametrize("named", ["logs", "logs/a.txt"])
@pytest.mark.parametrize("save", SAVES)
def test_a_path_that_still_starts_with_what_was_counted(store, log, size, named, save):
    log.append("logs/a.txt", size)
    for saves in (0, 1, 2, 1):
        for _ in range(saves):
            log.append(write("more", ""), 1)
            subprocess.run(SAVES[save], shell=True, check=True)
        store.add_files(named, "x")
        log.assert_counted(store)


@both_sizes
@pytest.mark.parametrize("name", ["a.log.1", "a.log.gz", "a.log.copy"])
@pytest.mark.parametrize("growth", [0, 2])
def test_a_copy_that_is_named_as_one_adds_only_what_is_new(store, log, size, name, growth):
    store.add_files(log.append("logs/a.log", size), "x")
    shutil.copy("logs/a.log", "copy")
    log.append("copy", growth)
    compress("copy", f"logs/{name}") if name.endswith("gz") else os.rename("copy", f"logs/{name}")
    added = store.add_files(f"logs/{name}", "x")
    assert (added.ngrams, added.copies) == (2 * growth, {f"logs/{name}": os.path.realpath("logs/a.log")})
    log.append("logs/a.log", 1)  # the two part ways
    store.add_files("logs", "x")
    log.assert_counted(store)
    assert store.add_files(f"logs/{name}", "x", again=True).ngrams == 2 * (size + growth)


@both_sizes
def test_copies_that_are_first_met_with_their_original(store, log, size):
    for name in ("a.log.1", "a.log.2", "a.log.bak"):
        shutil.copy(log.append("logs/a.log", size), f"logs/{name}")
    compress("logs/a.log.1")
    log.append("logs/a.log", 1)
    assert len(store.add_files("logs", "x").copies) == 3
    log.assert_counted(store)
    keyratio.build("built.kr", "logs", "x")
    with keyratio.open("built.kr") as built:
        assert contents(built) == contents(store)


def test_a_backup_of_another_version(store, log):
    log.append("logs/a.txt", 3)
    write("logs/a.txt~", "an older draft\n")
    assert refused(store, "logs", "another version") == ["logs/a.txt~"]
    for choice in ("skip", "refuse"):
        store.add_files("logs", "x", if_copy=choice)
        log.assert_counted(store)
    with pytest.raises(keyratio.InputError, match="--exclude"):
        keyratio.build("built.kr", "logs", "x")


@pytest.mark.parametrize("choice", ["skip", "count"])
@pytest.mark.parametrize("named", ["logs", "logs/export (1).txt"])
@pytest.mark.parametrize("fate", ["stays", "is deleted", "grows"])
def test_a_cumulative_export(store, log, choice, named, fate):
    store.add_files(log.append("logs/export.txt", 200), "x")
    repeated = Path("logs/export.txt").read_text()
    log.append(shutil.copy("logs/export.txt", "logs/export (1).txt"), 5)
    assert refused(store, named, "--if-copy skip") == ["logs/export (1).txt"]
    if fate == "is deleted":
        os.remove("logs/export.txt")
    if fate == "grows":
        store.add_files(log.append("logs/export.txt", 2), "x")
    assert refused(store, named, "--if-copy skip")
    assert "refused" in [file.state for file in store.files()]
    if choice == "count":
        log.model.add(repeated, "x")
    for _ in range(2):
        store.add_files(named, "x", if_copy=choice)
        log.assert_counted(store)
    store.add_files(log.append("logs/export (1).txt", 1), "x")
    log.assert_counted(store)


def test_a_copied_folder_of_small_files(store, log):
    for number in range(60):
        log.append(f"logs/{number}.txt", 2)
    store.add_files("logs", "x")
    shutil.copytree("logs", "copy")
    log.append("copy/7.txt", 1)
    assert len(refused(store, "copy", "--if-copy")) == 60
    assert len(store.add_files(["logs", "copy"], "x", if_copy="skip").copies) == 60
    log.assert_counted(store)


def test_an_older_copy_of_a_file_that_has_grown(store, log):
    shutil.copy(log.append("logs/a.txt", 200), "snapshot")
    store.add_files(log.append("logs/a.txt", 200), "x")
    assert refused(store, "snapshot", "repeats the start")
    store.add_files("snapshot", "x", if_copy="skip")
    log.assert_counted(store)


def test_files_that_both_count(store):
    small, large, header = "a b\n", "\n".join(generated_lines(300)) + "\n", "\n".join(generated_lines(200, 1)) + "\n"
    model = Model()

    def add(files, label="x", **options):
        added = store.add_files([write(name, text) for name, text in files.items()], label, **options)
        for text in files.values():
            model.add(text, label)
        model.assert_matches(store)
        assert store.add_files(list(files), label, **options).ngrams == 0
        return added

    assert add({"one.txt": large, "two.txt": large, "data1": small, "data10": small}).identical == 2
    add({"present.txt": small})
    for name in ("msg-1", "msg-2", "job", "job.err", "part.1", "part.2", "day.log-20270101", "day.log-20270102"):
        add({name: small})
        os.remove(name)  # so that its inode is used again
    for hundred in range(2):
        add({f"spool/m{hundred}{number:02}": "one of many equal messages\n" for number in range(100)})
        add({f"host{hundred}{number:02}/status": "all is well on this host\n" for number in range(100)})
    add({"one.txt.1": large}, "y")
    for day in ("monday", "tuesday"):
        add({f"{day}.txt": large}, period=day)
        add({f"day={day}/part.txt": large})
    for number in range(3):
        add({f"headed{number}": header + f"line {number}\n"})


def test_files_that_were_met_together_both_count_after_a_stop(new_store):
    store, stop, text = new_store(threads=1), threading.Event(), "\n".join(generated_lines(300))
    files = [write(f"{name}.txt", text) for name in "abcd"]
    assert len(store.add_files(files, "x", stop=stop, progress=lambda *_: stop.set()).files) < 4
    store.add_files(files, "x")
    Model().add("\n".join([text] * 4), "x").assert_matches(store)


def test_sheets_and_disjoint_conditions_count_once_each(store):
    def save(rows):
        with pd.ExcelWriter("a.xlsx") as book:
            for sheet in "pq":
                pd.DataFrame({"text": [f"{sheet} sheet"] * rows}).to_excel(book, sheet_name=sheet)
        write("a.csv", ["text,kind", *["p row,p", "q row,q", "r row,r"] * rows])

    for rows in (2, 2, 3):
        save(rows)
        for part in "pq":
            store.add_files("a.xlsx", "x", sheet=part)
            store.add_files("a.csv", "x", where=f"kind={part}")
        Model().add("p sheet\nq sheet\np row\nq row\n" * rows, "x").assert_matches(store)
    assert refused(store, "a.csv", "--change-options", where=["kind=q", "kind=r"])
    os.rename("a.csv", "b.csv")
    store.remove_files(["a.xlsx", "b.csv"])
    assert (store.info().totals, store.files()) == ({2: 0}, [])


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_live_log_goes_on_under_new_options(store, end):
    store.add_files(write("logs/a.log", f"job 1 failed\njob 2{end}"), "x")
    write("logs/a.log", "job 1 failed\njob 2\n" + "job 3 failed\n")
    assert refused(store, "logs", "--change-options", mask=r"\d+")
    store.add_files("logs", "x", mask=r"\d+", change_options=True)
    os.rename(write("logs/a.log", Path("logs/a.log").read_text() + "job 4\n"), "logs/a.log.1")
    store.add_files("logs", "x", mask=r"\d+")
    Model().add("job 1 failed\njob 2\njob □ failed\njob □", "x").assert_matches(store)
    store.remove_files("logs")
    assert store.info().totals == {2: 0}


EDITS = {
    "in place": "sed 1s/line/LINE/ logs/a.log > new; cat new > logs/a.log",
    "sed -i": "sed -i 1s/line/LINE/ logs/a.log",
    "with a backup": "sed -i.bak 1s/line/LINE/ logs/a.log",
    "after a copy": "cp logs/a.log logs/a.log.old; sed 1s/line/LINE/ logs/a.log.old > logs/a.log",
    "trimmed": "tail -n +2 logs/a.log | tail -n 20 > new; mv new logs/a.log",
    "exported anew": "sed s/line/LINE/ logs/a.log > new; mv new logs/a.log",
    "beside a compressed copy": "gzip -k logs/a.log; sed -i s/line/LINE/ logs/a.log",
    "emptied": ": > logs/a.log",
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


@pytest.mark.parametrize("name", ["app.log.prev", "yesterday", None])
def test_the_end_of_a_named_log_is_found_under_any_name(store, log, name):
    if not name:
        os.symlink(os.path.basename(write("logs/day1", "")), "logs/app.log")
    store.add_files(log.append("logs/app.log", 200), "x")
    log.append("logs/app.log", 1)
    os.rename("logs/app.log", f"logs/{name}")
    if not name:
        os.symlink("day2", "logs/app.log")
    store.add_files(log.append("logs/app.log", 1), "x")
    log.assert_counted(store)


def test_a_log_that_is_rotated_to_the_name_of_a_backup(store, log):
    store.add_files(log.append("logs/app.log", 2), "x")
    for _ in range(2):
        os.rename(log.append("logs/app.log", 1), "logs/app.log.old")
        assert refused(store, log.append("logs/app.log", 2), "--if-rewritten new")
        store.add_files("logs/app.log", "x", if_rewritten="new")
        log.assert_counted(store)


def test_lists_of_files_that_outgrow_memory(new_store, log, monkeypatch):
    for name, size in {"_BLOCK_ITEMS": 2, "HELD_ITEMS": 4, "_SORTED_AT_ONCE": 3, "_MERGED_AT_ONCE": 2}.items():
        monkeypatch.setattr(scratch, name, size)
    store = new_store(memory="64KB")
    paths = [log.append(f"logs/{number}.log", 1 + number) for number in range(20)]
    assert list(store.add_files("logs", "x").files) == sorted(paths)
    for number in range(20):
        os.rename(log.append(f"logs/{number}.log", 1), f"logs/z{number}")
        log.append(f"logs/{number}.log", 2)
    store.add_files("logs", "x")
    log.assert_counted(store)
    assert store.add_files("logs", "x", again=True).ngrams == 2 * log.written


def test_the_log_of_bookmarks_is_kept_short(store, log):
    for _ in range(8):
        for number in range(100):
            log.append(f"logs/{number}.log", 1)
        store.add_files("logs", "x")
    log.assert_counted(store)
    assert connection_of(store).read(lambda snapshot: len(list(snapshot.bookmark_records()))) < 800


def test_what_an_operator_sees(cli):
    os.mkdir("in")
    assert "no files to count" in cli("add", "s.kr", "in", "--per", "day", "--keep", "2").stderr
    assert "nothing was dropped" in cli("drop", "s.kr", "--period", "2020-01-01").stderr
    for name in "abc":
        write(f"in/{name}.txt", "a b\n")
    assert "2 new files had the same bytes" in cli("add", "s.kr", "in").stderr
    [line] = cli("add", "s.kr", "in").stderr.splitlines()
    assert line.startswith("Nothing new in 3 files")
    os.remove("in/a.txt")
    write("in/d.txt", "c d\n")
    assert cli("add", "s.kr", "in", "--quiet").stderr == ""
    write("in/d.txt", "e f\n")
    [line] = cli("add", "s.kr", "in", "--quiet", status=1).stderr.splitlines()
    assert line.startswith("error: in/d.txt: it has been rewritten")
    rows = map(json.loads, cli("info", "s.kr", "--files", "--json").stdout.splitlines())
    assert [row["state"] for row in rows] == ["gone", "counted", "counted", "counted"]


def test_a_rerun_reads_no_unchanged_file(store, log, monkeypatch):
    for number in range(50):
        log.append(f"logs/{number}.log", 1 + number)
    shutil.copy("logs/9.log", "logs/9.log.1")
    store.add_files("logs", "x")
    os.rename("logs", "moved")
    for reader in ("Stream", "read_starts"):
        monkeypatch.setattr(source, reader, pytest.fail)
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
