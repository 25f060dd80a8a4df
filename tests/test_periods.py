import datetime
import gzip
import json
import os
import random
import re
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import Model, contents, generated_lines, kept, write

import keyratio
from keyratio.storage.checking import check

PATTERN = r"^(?P<time>\S+) (?P<label>\w+) (?P<text>.*)"


def model_of(records, periods=None):
    """Of (period, label, text)."""
    model = Model()
    for period, label, text in records:
        if periods is None or period in periods:
            model.add(text, label)
    return model


def assert_matches(store, records):
    model_of(records).assert_matches(store)
    names = sorted({period for period, _, _ in records if period})
    assert store.periods == names
    for some in [[name] for name in names[:4]] + [names[1:]] * (len(names) > 2):
        model, during = model_of(records, some), (some[0], some[-1])
        for label in model.labels:
            assert kept(store, label, during=during) == model.kept(label, store.theta)
            key = next(iter(model.total))
            totals = sum(model.labels[label].values()), sum(model.total.values())
            assert store.counts(key, label, during=during) == (
                model.labels[label][key],
                totals[0],
                model.total[key],
                totals[1],
            )


def days(count, each, shuffled=False):
    lines = iter(generated_lines(count * each, vocabulary=50))
    records = [
        (f"2026-01-{day + 1:02}", "xy"[at % 2], f"a {next(lines)}") for day in range(count) for at in range(each)
    ]
    return random.Random(0).sample(records, len(records)) if shuffled else records


def as_log(records):
    return [f"{day}T12:00:00Z {label} {text}" for day, label, text in records]


periods, labels = st.sampled_from([None, "p", "q", "r"]), st.sampled_from([None, "x", "y", ("x", "y")])
texts = st.lists(st.sampled_from("abc"), min_size=2, max_size=6).map(" ".join)
steps = st.one_of(
    st.tuples(st.just("add"), periods, st.lists(st.tuples(labels, texts), min_size=1, max_size=4)),
    st.tuples(st.just("add"), periods, st.lists(st.tuples(labels, texts), min_size=1, max_size=4)),
    st.tuples(st.sampled_from(["remove", "period", "before", "label", "theta", "compact"]), st.integers(0, 9)),
)


@given(st.lists(steps, max_size=14))
def test_periods_and_drops_against_the_model(tmp_path_factory, steps):
    path, records = tmp_path_factory.mktemp("periods") / "s.kr", []
    store = keyratio.open(path, "c", theta=1)
    for action, choice, *documents in steps:
        if action == "add":
            with store.batch(period=choice) as batch:
                for label, text in documents[0]:
                    batch.add(text, label)
                    records.append((choice, label, text))
        elif action == "remove" and records:
            period, label, text = records.pop(choice % len(records))
            with store.batch(period=period) as batch:
                batch.remove(text, label)
        elif action in ("period", "before") and store.periods:
            gone = store.drop(**{action: store.periods[choice % len(store.periods)]})
            records = [record for record in records if record[0] not in gone]
        elif action == "label" and "x" in store.labels:
            store.drop(label="x")
            records = [(period, "y" if label and "y" in label else None, text) for period, label, text in records]
        elif action == "theta":
            store.set_theta(choice % 3)
        elif action == "compact":
            store.close()
            keyratio.compact(path)
            store = keyratio.open(path, "c")
        assert_matches(store, records)
    store.close()
    assert check(path) == []


@pytest.mark.parametrize("memory", ["64KB", "256MB"])
@pytest.mark.parametrize("suffix", ["log", "jsonl", "csv", "parquet"])
def test_times_in_any_order(new_store, suffix, memory):
    records, store, options = days(9, 200, shuffled=True), new_store(memory=memory), {"time_field": "at"}
    table = pd.DataFrame(records, columns=["at", "label", "text"]).astype({"at": "datetime64[ns]"})
    if suffix == "log":
        write("a.log", ["no match", *as_log(records)])
        options = {"pattern": PATTERN.replace(r"\S+", r"\d\S+")}
    elif suffix == "jsonl":
        table.to_json("a.jsonl", orient="records", lines=True, date_format="iso")
    else:
        getattr(table, f"to_{suffix}")(f"a.{suffix}")
    store.add_files(f"a.{suffix}", per="day", **options)
    assert_matches(store, records)
    store.drop(before="2026-01-04")
    assert store.add_files(f"a.{suffix}", per="day", **options).ngrams == 0
    assert_matches(store, [record for record in records if record[0] >= "2026-01-04"])
    store.remove_files(f"a.{suffix}")
    assert_matches(store, [])


@pytest.mark.parametrize("others", [[], ["2027-01-01 23:00"]])
@pytest.mark.parametrize(
    "time",
    [
        "2027-01-01T23:59:59Z", "2027-01-02T08:30:00+09:00", "2027-01-01 23:10:00,747", "2027-01-01t23:00:00z",
        "2027-01-01 23:00:00 UTC", "20270101T230000", 1798844400, 1798844400.5, "1798844400", 1798844400_000,
        1798844400_000_000_000, 1798847999_999_999_999,
    ],
)  # fmt: skip
def test_spellings_of_a_time(store, time, others):
    lines = [json.dumps({"t": value, "text": "a b"}) for value in [time, *others]]
    store.add_files(write("a.jsonl", lines), per="hour", time_field="t")
    assert store.periods == ["2027-01-01T23"]


@pytest.mark.parametrize(
    "time", ["01/02/2027", "", None, "2027-02-30", 202701011200, 2027, 46082.5, True, ["2027-01-01"]]
)
def test_an_unreadable_time_is_a_bad_record(store, time):
    write("a.jsonl", [json.dumps({"t": value, "text": "a b"}) for value in ["2027-01-01", time]])
    with pytest.raises(keyratio.InputError, match=r"a.jsonl:2: .*time"):
        store.add_files("a.jsonl", per="month", time_field="t")
    assert store.add_files("a.jsonl", per="month", time_field="t", skip_bad=True).bad_records == 1
    assert (store.periods, store.info().totals) == (["2027-01"], {2: 1})


def test_formats_and_the_clock(store):
    store.add_files(
        write("a.csv", ["t,text", "02/01/2020 23:00 -0200,a b"]),
        per="day",
        time_field="t",
        time_format="%d/%m/%Y %H:%M %z",
    )
    before = datetime.datetime.now(datetime.UTC).date().isoformat()
    store.add_files(write("b.txt", ["c d"]), per="day")
    assert store.periods[0] == "2020-01-03"
    assert store.periods[1] in (before, datetime.datetime.now(datetime.UTC).date().isoformat())


@pytest.mark.parametrize("by_time", [False, True])
def test_a_growing_log_that_is_dropped_from_rotated_and_removed(store, by_time):
    records, left = days(6, 60), []
    for day in range(6):
        name, new = f"2026-01-{day + 1:02}", records[60 * day : 60 * day + 60]
        if by_time and day == 4:
            new = [("2026-01-01", *record[1:]) for record in new]  # late, for a period that is gone
        with Path("a.log").open("a") as file:
            file.writelines(f"{line}\n" for line in as_log(new))
        store.add_files("a.log", pattern=PATTERN, **{"per": "day"} if by_time else {"period": name})
        left += new
        if day == 2:
            store.drop(period="2026-01-01")
            store.drop(label="x")
            left = [(p, label if label != "x" else None, text) for p, label, text in left if p != "2026-01-01"]
        assert_matches(store, left)
    write("a.log.1.gz", gzip.compress(Path("a.log").read_bytes()))
    os.remove("a.log")
    assert store.add_files("a.log.1.gz", pattern=PATTERN, **{"per": "day"} if by_time else {}).ngrams == 0
    store.remove_files("a.log.1.gz")
    assert_matches(store, [])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize(("name", "head"), [("a.txt", []), ("a.csv", ["text"]), ("a.txt", ["first line"])])
def test_a_last_line_with_no_end_stays_in_its_period(store, name, head, dropped, end):
    lines, records = [*head], [("p0", "x", line) for line in head if line != "text"]
    for at, line in enumerate(["a b", "c d", "e f"]):
        lines.append(line)
        store.add_files(write(name, end.join(lines)), "x", period=f"p{at}")
        records.append((f"p{at}", "x", line))
        assert_matches(store, records)
        if dropped and at != 1:
            store.drop(period=f"p{at}")
            records = [record for record in records if record[0] != f"p{at}"]
    store.add_files(write(name, end.join(lines) + end + end), "x", period="p9")
    assert_matches(store, records)
    store.remove_files(name)
    assert_matches(store, [])


def test_a_completed_last_line_is_still_checked(store):
    store.add_files(write("a.txt", "a b"), "x", period="p")
    with pytest.raises(keyratio.InputError, match=r"a.txt:1: byte 0xff"):
        store.add_files(write("a.txt", b"a b\xff\n"), "x", period="q")
    store.add_files(write("a.txt", "a bc d\ne f"), "x", period="q")
    assert_matches(store, [("p", "x", "a bc d"), ("q", "x", "e f")])


def test_a_sliding_window_stays_level(store):
    sizes = []
    for day in range(90):
        store.add_files(write(f"{day}.txt", generated_lines(300, day, 10**6)), "x", period=f"d{day:03}", keep=10)
        sizes.append(store.info().file_bytes)
    assert store.periods == [f"d{day:03}" for day in range(80, 90)]
    assert sizes[-1] < 1.25 * sizes[40]


@pytest.mark.parametrize("future", ["2138-01-19", "2138-01-19T03", "2138-01", "21380119", "2138", "2138-W03"])
def test_a_period_in_the_future_takes_no_place_in_the_window(store, future):
    records = days(3, 20)
    store.add_files(write("a.log", as_log(records)), pattern=PATTERN, per="day", keep=2)
    added = store.add_files(write("b.txt", "from the future\n"), "x", period=future, keep=2)
    assert (added.dropped, "in the future" in added.notes[0]) == ([], True)
    assert store.trending("x") == store.trending("x", during="2026-01-03")
    late = [("2026-01-04", "x", "a new day"), ("2026-01-01", "x", "too late")]
    added = store.add_files(write("a.log", as_log(records + late)), pattern=PATTERN, per="day", keep=2)
    assert store.periods == ["2026-01-03", "2026-01-04", future]
    assert added.notes == ["some records fell before the window of --keep 2, and were dropped: those of 2026-01-01"]


def test_tomorrow_is_not_the_future(store):
    tomorrow = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=23)
    for at, name in enumerate(["2026-01-01", tomorrow.isoformat()[:13]]):
        store.add_files(write(f"{at}.txt", f"a {at}\n"), period=name, keep=1)
    assert store.periods == [name]


@pytest.mark.parametrize("what", [{"period": "2026-01-01"}, {"label": "x"}])
@pytest.mark.parametrize("chunks", [1, 4, 9])
def test_again_does_not_resume_past_what_was_dropped(new_store, what, chunks):
    store, stop, records = new_store(memory="256KB", threads=1), threading.Event(), days(2, 3000, shuffled=True)
    files = [write(f"{at}.log", as_log(records[at::2])) for at in range(2)]
    add, calls = partial(store.add_files, files, pattern=PATTERN, per="day"), iter(range(chunks))
    add()
    store.drop(**what)
    assert add(again=True, stop=stop, progress=lambda *_: next(calls, None) is None and stop.set()).stopped
    store.drop(**what)
    add(again=True)
    if "period" in what:
        left = [record for record in records if record[0] != what["period"]]
    else:
        left = [(period, None if label == "x" else label, text) for period, label, text in records]
    assert_matches(store, records + left)


def test_trending_history_and_freezing(new_store):
    store, records = new_store(), days(5, 80)
    store.add_files(write("a.log", as_log(records)), pattern=PATTERN, per="day")
    now, ever = model_of(records, ["2026-01-05"]).labels["x"], model_of(records).labels["x"]
    expected = {key: (count - 2) * ever.total() / (now.total() * ever[key]) for key, count in now.items() if count > 2}
    assert {row.key: row.score for row in store.trending("x", None)} == pytest.approx(expected)
    counts = [model_of(records, [name]).labels["x"] for name in store.periods]
    assert [(row.f_nu, row.rate) for row in store.history("a w1", "x")] == [
        (c["a", "w1"], c["a", "w1"] / c.total()) for c in counts
    ]
    store.freeze("two.kr", during="2026-01-02..2026-01-03")
    with keyratio.open("two.kr") as frozen:
        model_of(records, ["2026-01-02", "2026-01-03"]).assert_matches(frozen)
        assert frozen.score(["a w1 w2"], "x") == store.score(["a w1 w2"], "x", during=("2026-01-02", "2026-01-03"))
    assert store.top("x", during="2026-01") == store.top("x")
    with pytest.raises(keyratio.UsageError, match="no period in '2025'"):
        store.top("x", during="2025")


def test_merge_and_backup(new_store):
    records = days(6, 40, shuffled=True)
    shards = [new_store(), new_store()]
    for at, shard in enumerate(shards):
        part = sorted(
            records[at::2], key=lambda record: record[1], reverse=bool(at)
        )  # so that labels number differently
        shard.add_files(write(f"{at}.log", as_log(part)), pattern=PATTERN, per="day")
    keyratio.merge("all.kr", shards)
    with keyratio.open("all.kr") as merged:
        merged.backup("copy.kr")
    for name in ("all.kr", "copy.kr"):
        assert_matches(store := new_store(name), records)
        store.drop(period="2026-01-02")
        assert_matches(store, [record for record in records if record[0] != "2026-01-02"])


def test_a_removal_must_name_its_period(store):
    for period, text in [("p", "a b"), (None, "c d"), ("q", "e f")]:
        with store.batch(period=period) as batch:
            batch.add(text, "x")
    for period, text in [(None, "a b"), ("q", "a b"), ("p", "c d")]:
        with pytest.raises(keyratio.UsageError, match="same period"), store.batch(period=period) as batch:
            batch.remove(text, "x")
    assert store.info().totals == {2: 3}


def test_dropped_text_is_gone_after_compact():
    with keyratio.open("s.kr", "c", theta=0) as store:
        for period, text, label in [
            ("p", "sensitive words", "x"),
            ("q", "other words", "x"),
            ("q", "private stuff", "tenant"),
        ]:
            with store.batch(period=period) as batch:
                batch.add(text, label)
        store.drop(period="p")
        store.drop(label="tenant")
    keyratio.compact("s.kr")
    assert not re.search(b"sensitive|private|tenant", Path("s.kr/data.mdb").read_bytes())


def test_a_capped_store_refuses_periods(new_store):
    store = new_store(max_ledger="1MB")
    with pytest.raises(keyratio.UsageError, match="capped store cannot have periods"), store.batch(period="p"):
        pass
    with pytest.raises(keyratio.UsageError, match="capped store cannot have periods"):
        store.add_files(write("a.txt", "a b"), per="day")


def test_kills_during_a_drop():
    records = days(8, 500)
    with keyratio.open("s.kr", "c") as store:
        store.add_files(write("a.log", as_log(records)), pattern=PATTERN, per="day")
        before = contents(store)
    script = """if True:
        import keyratio, os, sys
        from keyratio.storage.connection import Connection
        write, left = Connection.write, iter(range(int(sys.argv[1])))
        Connection.write = lambda *given: os._exit(9) if next(left, None) is None else write(*given)
        keyratio.open("s.kr", "c", memory="64KB").drop(before="2026-01-07")"""
    writes = 0
    while subprocess.run([sys.executable, "-c", script, str(writes)]).returncode:
        with keyratio.open("s.kr") as store:
            assert (len(store.periods), contents(store), check(store.path)) == (8, before, [])
        writes += 1
    assert writes > 1
    with keyratio.open("s.kr") as store:
        assert_matches(store, [record for record in records if record[0] >= "2026-01-07"])


def test_a_real_log(store, corpora):
    path, pattern = corpora / "logs/Zookeeper_2k.log", r"^(?P<time>\S+ \S+) - (?P<label>[A-Z]+) .*?\] - (?P<text>.*)"
    store.add_files(path, pattern=pattern, per="day")
    found = map(re.compile(pattern).match, path.read_text().splitlines())
    assert_matches(store, [(line["time"][:10], line["label"], line["text"]) for line in found])
