"""Coverage-guided fuzzing of the kernel's parsers: fuzz.py TARGET CORPUS [libFuzzer's options]. See fuzz.sh.

An input's first byte picks the options. Sanitizers catch what reads astray, and the assertions what parses wrongly.
"""

import json
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import atheris
import numpy as np
import xxhash

from keyratio.columns import Strings
from keyratio.errors import BadRecord, DamagedError
from keyratio.kernel.blocks.encoding import encode
from keyratio.kernel.blocks.ranges import WITH_TEXT, Range, hopeful_rows, select
from keyratio.kernel.counting.rows import LAST_KEY, Rows
from keyratio.kernel.text import boundaries
from keyratio.kernel.text.conll import token_lines
from keyratio.kernel.text.literals import as_json
from keyratio.kernel.text.offsets import equal_but_for_spaces, places_of
from keyratio.kernel.text.tokens import Tokens
from keyratio.reading.formats.conll import Layout

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from reference import tokenise

RUN = 7


def exactly(data):
    """With no spare byte after it, as `bytes` has."""
    return np.frombuffer(data, np.uint8).copy()


def assert_within(data, starts, stops):
    assert ((starts >= 0) & (starts <= stops) & (stops <= len(data))).all()


def tokens(choice, data):
    tokenizer, lowercase, normalize = ("words", "chars", "whitespace")[choice % 3], bool(choice & 4), bool(choice & 8)
    buffer = Tokens(tokenizer, lowercase, keep_text=True, normalize=normalize)
    with suppress(BadRecord):
        buffer.add(data)
        text = data.decode()  # which raises if the kernel let bad UTF-8 through
        assert normalize or list(buffer.words(0, buffer.count)) == tokenise(text, tokenizer, lowercase)


def conll(choice, data):
    layout = Layout(choice & 1, (choice >> 1 & 7) - 1, 2 + (choice >> 4 & 3) * 3, bool(choice & 64), bool(choice & 128))
    starts, stops, tag_starts, tag_stops, _ = token_lines(exactly(data), layout)
    assert_within(data, starts, stops)
    assert_within(data, tag_starts[tag_stops >= 0], tag_stops[tag_stops >= 0])


def records(choice, data):
    array, final = exactly(data), bool(choice & 1)
    assert [data[start:stop].rstrip(b"\r\n") for start, stop in boundaries.lines(array).T] == data.splitlines()
    assert boundaries.count_lines(array) == data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
    assert 1 <= boundaries.fewest_to_fill(array, choice) <= max(1, len(data) // 4)
    (starts, stops, _), size = boundaries.rows(array, b",\t;"[choice % 3], 1 + (choice >> 2 & 3), b"a,b", final)
    assert_within(data[:size], starts, stops)
    starts, stops = boundaries.values(array, final)
    assert_within(data, starts, stops)
    assert_within(data, *boundaries.value_lines(array)[:2])
    whole = Strings(array, np.array([0]), np.array([len(data)]))
    assert_within(data, *boundaries.items(whole)[0])
    assert_within(*as_json(whole, np.uint8([choice & 2])))
    assert -1 <= places_of(whole, np.array([choice]), choice % 3)[0] <= len(data)
    assert equal_but_for_spaces(whole, whole).all()
    (_, *edges), _ = boundaries.members(whole)
    assert_within(data, *edges[:2])
    assert_within(data, *edges[2:])
    with suppress(ValueError, RecursionError):
        members = json.loads(data.decode(), object_pairs_hook=tuple, parse_constant=str)
        if isinstance(members, tuple):
            found = [data[start:stop] for start, stop in zip(*edges[2:], strict=True)]
            assert [json.loads(value, object_pairs_hook=tuple, parse_constant=str) for value in found] == [
                value for _, value in members
            ]


def blocks(choice, data):
    """Any bytes, under a right checksum and a header that covers every key."""
    body = bytes(8) + LAST_KEY.to_bytes(8, "little") + data
    block = exactly(xxhash.xxh3_64_intdigest(body, RUN).to_bytes(8, "little") + body)
    with suppress(DamagedError):
        found = Range(lambda *_: block, RUN, choice << 55, LAST_KEY - (choice << 54))
        rows = found.rows(WITH_TEXT)
        assert_within(rows.text, rows.offsets[:-1], rows.offsets[1:])
        found.among(WITH_TEXT, keys := np.unique(rows.keys[::2]))
        select(lambda *_: block, [(RUN, 0, LAST_KEY, 0)], keys, WITH_TEXT)
        found.under(WITH_TEXT, choice & 3, choice >> 6, 0)
        hopeful_rows([found], 0, LAST_KEY, 2)


def block_seeds():
    keys = np.repeat(np.arange(1, 7, dtype=np.uint64) << np.uint64(60), 2)
    for largest in (3, 300, -5):
        counts = np.arange(12) + largest
        labelled = Rows(keys, counts, np.uint16([0, 1] * 6), (np.arange(13) + 1) // 2 * 3, exactly(b"a\xffb" * 6))
        for rows in (labelled, Rows(keys[::2].copy(), counts[:6])):
            yield encode(rows, RUN, 0, LAST_KEY, 4080)[0][1][24:]


PHRASES = ["Don\u2019t pay $1,200.50", "e\u0301 İ ΟΔΟΣ", "東京に住む 각", "👩‍👩‍👧 🇯🇵 1️⃣", "\x1b[31mred so\xadft"]
SEEDS = {
    tokens: ["plain words that fill more than one wide register of the kernel, and then some", *PHRASES]
    + [" ".join(pair) for pair in pairwise(PHRASES)],
    conll: [
        "-DOCSTART- O\n\nin O\nNew B-LOC\r\nYork I-LOC\n\n# B-X",
        "# text\n1\tKyoto\t_\t_\t_\t_\t0\t_\t_\tNE=B-LOC|A=b\n1-2\tdel\t_\t_\t_\t_\t_\t_\t_\t_\n",
    ],
    records: [
        'a,b\n"x ""y""\nz",1\r\n,\nq"r,2',
        '{"a": [1, {"b": "\\"}"}], "c": null}',
        '[{"a": 1},\n{"a": 2}]',
        r"[np.str_('\x7f\'') 1. None]",
    ],
}

if __name__ == "__main__":
    target, corpus = globals()[sys.argv[1]], Path(sys.argv[2])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(block_seeds() if target is blocks else map(str.encode, SEEDS[target])):
        for choice in (0, 1, 2, 12, 202):
            (corpus / f"seed-{number}-{choice}").write_bytes(bytes([choice]) + seed)
    atheris.Setup([sys.argv[0], *sys.argv[2:]], lambda data: data and target(data[0], data[1:]))
    atheris.Fuzz()
