"""A text as the files that ingestion jobs have. Each is made once, in the data folder."""

import gzip
import json
import re
import shutil
import zlib

import pandas as pd
from harness import DATA

SMALL_FILES = 10_000
LINES_A_DOCUMENT = 200


def table_of(text, labelling):
    """`sparse` labels one record in 50. `full` puts each under one of 20 labels, and `long` does so for documents."""
    with text.open(encoding="utf-8", newline="\n") as file:
        lines = [" ".join(line.split()) for line in file]  # the peers split at single spaces
    if labelling == "long":
        lines = [" ".join(lines[at : at + LINES_A_DOCUMENT]) for at in range(0, len(lines), LINES_A_DOCUMENT)]
    if labelling == "sparse":
        return pd.DataFrame({"text": lines, "label": [None if at % 50 else "x" for at in range(1, len(lines) + 1)]})
    return pd.DataFrame({"text": lines, "label": [f"l{zlib.crc32(line.encode()) % 20}" for line in lines]})


def save(table, path):
    if path.suffix == ".parquet":
        table.to_parquet(path)
    elif path.suffix == ".csv":
        table.to_csv(path, index=False)
    else:
        labels = [None if pd.isna(label) else label for label in table["label"]]
        records = ({"text": text, "label": label} for text, label in zip(table["text"], labels, strict=True))
        path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")


def made(path, make):
    if not path.exists():
        make(partial := path.with_name(f"partial-{path.name}"))
        partial.rename(path)
    return path


def records(text, suffix, labelling="sparse"):
    path = DATA / f"{text.stem}-{text.stat().st_size}-{labelling}.{suffix}"
    return made(path, lambda out: save(table_of(text, labelling), out))


def nested(text, suffix, shape):
    """Every fourth line, in records of one shape. Words of over 11 letters stand for mentions."""

    def record(line):
        if shape == "tags":
            return {"tokens": line.split(), "tags": ["B-X" if len(word) > 11 else "O" for word in line.split()]}
        if shape == "spans":
            found = re.finditer(r"\S{12,}", line)
            return {"text": line, "spans": [{"start": one.start(), "end": one.end(), "label": "X"} for one in found]}
        return {"text": line} if shape == "flat" else {"messages": [{"role": "user", "content": line}]}

    def make(out):
        table = pd.DataFrame(map(record, table_of(text, "sparse")["text"][::4]))
        table.to_json(out, orient="records", lines=True, force_ascii=False) if suffix == "jsonl" else save(table, out)

    return made(DATA / f"{text.stem}-{text.stat().st_size}-{shape}.{suffix}", make)


def as_log(errors, others):
    """Each line after a time and a level."""

    def make(out):
        with out.open("wb") as log:
            for path, level in ((errors, b"ERROR"), (others, b"INFO")):
                for at, line in enumerate(path.read_bytes().splitlines(keepends=True)):
                    log.write(b"2027-01-01T00:%02d:%02dZ %s %s" % (at // 60 % 60, at % 60, level, line))

    return made(DATA / f"{others.stem}.log", make)


def large_copies(text):
    """The large job's text: eight copies, with ten letters rotated further in each, so that new keys keep coming."""
    letters, data = b"kwvjxzqbgy", text.read_bytes()
    return (data.translate(bytes.maketrans(letters, letters[turn:] + letters[:turn])) for turn in range(8))


def gzipped(path):
    return made(DATA / f"{path.name}.gz", lambda out: out.write_bytes(gzip.compress(path.read_bytes(), 6)))


def in_small_files(path, count=SMALL_FILES):
    """A folder of the same records."""

    def make(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        rows = pd.read_parquet(path) if path.suffix == ".parquet" else path.read_bytes().splitlines(keepends=True)
        header = rows.pop(0) if path.suffix == ".csv" else b""
        for number in range(count):
            part, out = rows[number * len(rows) // count : (number + 1) * len(rows) // count], folder / f"{number:05}"
            if path.suffix == ".parquet":
                part.to_parquet(out.with_suffix(path.suffix), index=False)
            else:
                out.with_suffix(path.suffix).write_bytes(header + b"".join(part))

    return made(DATA / f"{path.name}-in-{count}", make)
