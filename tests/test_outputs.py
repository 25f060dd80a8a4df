"""The three jobs' results, in every form they are written."""

import csv
import io
import json
import os
import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
import terminal
from hypothesis import given
from hypothesis import strategies as st
from reference import generated_lines, kept, write

import keyratio
from keyratio.cli import command
from keyratio.columns import Strings
from keyratio.formatting.cells import json_text, spreadsheet_cell
from keyratio.formatting.lines import as_lines
from keyratio.frames import Frame, JsonStrings, KeyStrings

HOSTILE = ["=1+1", "@SUM(A1)", "'-x", "a\tb", 'say"what', "[bold]x[/]", "\x1b[31mred", "\x9b1m", "$x^$", "a\nb"]


@pytest.fixture
def hostile(new_store):
    store = new_store("s.kr", theta=0, ngrams=1)
    with store.batch() as batch:
        batch.add(HOSTILE, "x")
        batch.add("other")
    return store


def on_terminal(*arguments):
    return terminal.on_terminal([sys.executable, "-m", "keyratio", *arguments])


def test_keys_stay_text_on_a_terminal_and_in_a_plot(hostile):
    shown = on_terminal("top", "s.kr", "x", "--against", "rest", "--plot", "a.svg")
    assert "[bold]x[/]" in shown
    assert r"\x1b[31mred" in shown
    assert "\x9b" not in shown
    assert "$x^$" in Path("a.svg").read_text()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "stdout"])
def test_keys_stay_text_in_spreadsheets(hostile, cli, name):
    if name == "stdout":
        write(name, cli("top", "s.kr", "x").stdout)
    else:
        cli("export", "s.kr", "x", name)
    text = Path(name).read_text("utf-8-sig")
    keys = [row["key"] for row in csv.DictReader(text.splitlines(), delimiter="," if name == "a.csv" else "\t")]
    assert len(keys) == len(HOSTILE)
    assert {"'=1+1", "'@SUM(A1)", r"a\tb", 'say"what'} <= set(keys)
    assert all(key.isprintable() for key in keys)


def test_a_key_can_be_asked_back_as_printed(hostile, cli):
    printed = [line.split("\t")[0] for line in cli("top", "s.kr", "x").stdout.splitlines()[1:] if "\\" not in line]
    rows = cli("get", "s.kr", "x", "--json", "--", *printed).stdout.splitlines()
    assert [json.loads(row)["f_nu"] for row in rows] == [1] * 6


def test_json_parquet_and_pandas_keep_keys_and_infinity(hostile):
    rows = hostile.top("x", None, against="rest")
    assert [hostile.export("x", name, against="rest") for name in ("a.jsonl", "a.parquet")] == [len(HOSTILE)] * 2
    lines = Path("a.jsonl").read_text().splitlines()
    parsed = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert all(line.isprintable() for line in lines)
    assert [(tuple(row["key"]), float(row["score"])) for row in parsed] == [row[:2] for row in rows]
    frame = pd.read_parquet("a.parquet")
    pd.testing.assert_frame_equal(frame.assign(key=frame.key.map(tuple)), rows.to_pandas())


@given(
    st.lists(st.lists(st.text("ab \"\\,=['\t\n\x85\xa0é\u2028\u202f😀N"), min_size=1, max_size=3).map(tuple)), st.data()
)
def test_the_kernel_writes_what_python_would(keys, data):
    texts, size = ["x" * 15 + " ".join(key) if len(key) > 2 else " ".join(key) for key in keys], len(keys)
    floats, ints = (
        data.draw(st.lists(kind, min_size=size, max_size=size))
        for kind in (st.floats(), st.integers(-(2**63), 2**63 - 1))
    )
    floats = [number + 0.0 for number in floats]  # the sign of a zero is not kept
    spelled = KeyStrings(*Strings.of(["\udcff".join(key) for key in keys]))
    raw = JsonStrings(*Strings.of([json.dumps(text, ensure_ascii=False) for text in texts]))
    columns = {
        "key": spelled,
        "text": Strings.of(texts),
        "raw": raw,
        "float": np.array(floats),
        "int": np.array(ints, np.int64),
    }
    frame, rows = Frame(size, columns), list(zip(keys, texts, texts, floats, ints, strict=True))
    for format, separator in (("tsv", "\t"), ("csv", ",")):
        csv.writer(expected := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(
            [spreadsheet_cell(cell, format == "csv") for cell in row] for row in rows
        )
        assert bytes(as_lines(frame, format, list(columns))).decode() == expected.getvalue()
    expected = "".join(json_text(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    assert bytes(as_lines(frame, "jsonl", [])).decode() == expected


def test_many_floats_are_written_as_python_would():
    numbers = np.exp(np.random.default_rng(0).normal(0, 12, 5000)) * np.resize([1, -1], 5000)
    assert bytes(as_lines(Frame(5000, {"x": numbers}), "tsv", ["x"])).decode().split() == list(
        map(repr, numbers.tolist())
    )


def test_a_ranking_shows_as_a_table_and_converts(hostile):
    rows = hostile.top("x", None, stats=True)
    assert '<td style="text-align: left">say&quot;what</td>' in rows._repr_html_()
    assert "[bold]x[/]" in str(rows[:20])
    assert "\x1b" not in str(rows) + rows._repr_html_()
    assert pickle.loads(pickle.dumps(rows)) == rows
    for table in (
        rows.to_arrow().to_pydict(),
        rows.to_pandas().to_dict("list"),
        rows.to_polars().to_dict(as_series=False),
    ):
        assert list(table) == ["key", "text", *rows.names[1:]]
        assert (sorted(table["text"]), table["p"]) == (sorted(HOSTILE), [row.p for row in rows])
    assert hostile.top("x", 0).to_arrow().schema.field("f_nu").type == "int64"


def test_help_groups_options_and_has_an_example_that_parses():
    for name, sub in command.commands.items():
        assert f"keyratio {name} {sub.epilog}" in sub.get_help(click.Context(sub))
        sub.make_context(name, shlex.split(sub.epilog))
    assert "Reading files:" in command.commands["add"].get_help(click.Context(command.commands["add"]))


def test_a_closed_pipe_is_quiet(new_store):
    new_store("s.kr", theta=0).add_files(write("a.txt", generated_lines(5000)), "x")
    for arguments in ("top s.kr x --all", "score s.kr x a.txt --json --estimator l1"):
        done = subprocess.run(f"'{sys.executable}' -m keyratio {arguments} | head -1", shell=True, capture_output=True)
        assert (done.stderr, done.stdout.count(b"\n")) == (b"", 1)


def test_the_command_lines_round(cli):
    assert "Added 6 n-grams from 1 file" in on_terminal("add", "a.kr", write("a.txt", "a b c\n" * 3), "--label", "x")
    cli("add", "b.kr", write("b.txt", "a b\n"))
    for arguments in ("merge m.kr a.kr b.kr", "theta m.kr 1", "backup m.kr c.kr", "compact c.kr", "freeze c.kr f.kr"):
        cli(*arguments.split())
    assert "sound" in cli("check", "f.kr").stderr
    assert json.loads(cli("info", "f.kr", "--json").stdout)["labels"] == {"x": {"2": 6}}
    assert "label x" in on_terminal("info", "f.kr")
    assert cli("get", "f.kr", "x", "x y").stdout.splitlines()[1] == "x y\t0.0\t\t\t\t"
    with keyratio.open("f.kr") as frozen:
        assert kept(frozen, "x") == {("a", "b"): (3, 4), ("b", "c"): (3, 3)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("add new.kr missing.txt", "missing.txt: No such file"),
        ("add new.kr a.txt --label all", "cannot be a label"),
        ("add new.kr a.txt --encoding rot13", "unknown encoding"),
        ("add new.kr a.txt --memory lots", "like 256MB"),
        ("add a.txt a.txt", "not a store"),
        ("add a.txt/s.kr a.txt", "Not a directory"),
        ("add s.kr a.txt --ngrams 3", "ngrams=1, not ngrams=3"),
        ("top new.kr x", "no such store"),
        ("theta new.kr 1", "no such store"),
        ("top s.kr \x1b[2J", r"no label '\x1b[2J'; it has 'x'"),
        ("top s.kr x --plot a.doc", ".png"),
        ("export s.kr x a.doc", ".tsv, .csv"),
        ("export s.kr x new.kr/a.csv", "cannot write"),
    ],
)
def test_errors_are_one_clear_line(hostile, cli, arguments, message):
    hostile.close()
    write("a.txt", "a b\n")
    (line,) = cli(*arguments.split(), status=1).stderr.splitlines()
    assert message in line
    assert sorted(os.listdir()) == ["a.txt", "s.kr"]
