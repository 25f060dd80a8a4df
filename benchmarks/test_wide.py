"""Every command and public function, through Python and the command line, on text that nothing was tuned to.

Each is timed beside the fastest peer that does the same, or else beside the cost of reading its input. The report is
sorted by the gap. For a command, the other side also pays for starting Python and importing NumPy.
"""

import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
import zlib
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from conftest import made
from harness import ENVIRONMENT, RESULTS, run
from wide_peers import clickhouse, peers_for
from wide_works import SETTINGS, asking, counting, over_time, upkeep

import keyratio

# Lines, lines a document, and labels. With one label, every fifth record has it.
INPUTS = {"small": (2000, 1, 1), "large": (None, 1, 1), "1,000 labels": (None, 50, 1000)}
ROWS = []


def seconds(action, before):
    times = []
    while len(times) < 5 and sum(times) < 1.5:
        before()
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def fresh(source=None):
    for name in ("out.kr", "out.mdb"):
        shutil.rmtree(name, ignore_errors=True) if os.path.isdir(name) else Path(name).unlink(missing_ok=True)
    if source:
        shutil.copytree(source, "out.kr")
    os.sync()


def prepare(lines, per_document, labels):
    every = re.sub("[\0-\x08\x0e-\x1f]", "?", made("manuals").read_text()).splitlines()[
        :lines
    ]  # a sheet cannot hold those
    texts = [" ".join(every[at : at + per_document]) for at in range(0, len(every), per_document)]
    codes = [zlib.crc32(text.encode()) % max(labels, 5) for text in texts]
    table = pd.DataFrame({"text": texts, "label": [f"l{code}" if code < labels else None for code in codes]})
    table["time"] = [f"2027-01-{1 + 30 * at // len(texts):02}" for at in range(len(texts))]
    table.to_parquet("a.parquet")
    table.to_json("a.jsonl", orient="records", lines=True, force_ascii=False)
    table.assign(text=table.text.str.replace("^=", "", regex=True))[:5000].to_excel("a.xlsx", index=False)
    table[:5000].to_parquet("b.parquet")
    for name, part in {"a.txt": texts, "first.txt": texts[::2], "second.txt": texts[1::2]}.items():
        Path(name).write_text("\n".join(part) + "\n")
    Path("fasttext.txt").write_text(
        "".join(f"__label__{label} {text}\n" for text, label in zip(texts, table.label, strict=True))
    )
    for name, options in {"live.kr": {}, "days.kr": {"per": "day", "time_field": "time"}}.items():
        with keyratio.open(name, "c", **SETTINGS) as store:
            store.add_files("a.parquet", **options)
    keyratio.open("live.kr").freeze("frozen.kr")
    with keyratio.open("other.kr", "c", **SETTINGS) as store:
        store.add_files("first.txt", "l0")
    keys = random.Random(0).choices(
        [" ".join(pair) for text in texts[::7] for pair in pairwise(text.split())], k=100_000
    )
    keyratio.open("live.kr").top(None, None).to_polars().drop("key").write_parquet("table.parquet")
    label = table.label.dropna().iloc[-1]
    return SimpleNamespace(
        table=table,
        texts=texts,
        keys=keys,
        label=label,
        labels=labels,
        key=keyratio.open("live.kr").top(label, order=2, words_only=True)[0].key,
    )


@pytest.mark.parametrize("size", INPUTS)
def test_everything(report, size):
    data = prepare(*INPUTS[size])
    live, peers, only = keyratio.open("live.kr"), peers_for(data), os.environ.get("WORK", "")
    assert pa.ipc.open_file(clickhouse(data.labels).bytes()).read_all().num_rows == live.info().promoted
    program = str(Path(sys.executable).with_name("keyratio"))
    start_up = seconds(lambda: run(sys.executable, "-c", "import numpy"), int)
    works = counting(data) + upkeep(live) + asking(data, "live.kr") + asking(data, "frozen.kr") + over_time(data, live)
    theirs = {}
    for name, function, command, peer, *source in (
        work for work in works if work[0].startswith(tuple(only.split(";")))
    ):
        arguments = [program, *(command.split() if isinstance(command, str) else command or [])]
        ways = {
            "Python": function,
            "command": command
            and (
                lambda arguments=arguments: subprocess.run(arguments, check=True, env=ENVIRONMENT, stdout=-3, stderr=-3)
            ),
        }
        theirs[peer] = theirs.get(peer) or seconds(peers[peer], fresh)
        for way, action in ways.items():
            if action:
                ours, other = (
                    seconds(action, lambda source=source: fresh(*source)),
                    theirs[peer] + start_up * (way == "command"),
                )
                ROWS.append({"work": name, "input": size, "way": way, "seconds": ours, "peer": peer, "theirs": other})
    ROWS.sort(key=lambda row: row["theirs"] / row["seconds"])
    (RESULTS / "wide.json").write_text(json.dumps(ROWS))
    for row in (row for row in ROWS if row["input"] == size):
        times = f"{row['seconds'] * 1e3:,.2f} ms beside {row['theirs'] * 1e3:,.2f} ({row['peer']})"
        report(f"{size}, {row['way']}, {row['work']}: {times}; times theirs", row["seconds"] / row["theirs"])
