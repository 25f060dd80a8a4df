"""The plain-Python model that the kernel and the store are held to."""

import gzip
import itertools
import multiprocessing
import os
import random
import re
import signal
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

import regex
import xxhash

from keyratio.storage.environment import Environment

STRESS = bool(os.environ.get("KEYRATIO_STRESS"))
MASK = 2**64 - 1

_UNSPACED = (
    r"[\p{lb=SA}ーｰ〆〱-〵\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Tangut}\p{Nushu}\p{Javanese}\p{Balinese}]"
)
_IGNORABLE = r"\p{Default_Ignorable_Code_Point}"
_SPACING = r"[\p{GCB=SpacingMark}\p{GCB=V}\p{GCB=T}\p{Emoji_Modifier}]"
_MARK = rf"[[\p{{M}}\p{{GCB=Extend}}\u200d][{_SPACING}--{_IGNORABLE}]]"
_FORMAT = rf"[{_IGNORABLE}--{_MARK}--\u200b]"
_NOT_WORD = rf"[{_MARK}{_IGNORABLE}\p{{ExtPict}}[{_UNSPACED}&&[\p{{L}}\p{{Nl}}]]]"
_LETTER = rf"[\p{{L}}--{_NOT_WORD}]"
_DIGIT = rf"(?:(?![0-9]\ufe0f?\u20e3)[\p{{N}}--{_NOT_WORD}])"
_EMOJI = rf"\p{{RI}}\p{{RI}}{_MARK}*|\p{{ExtPict}}(?:{_MARK}|(?<=\u200d)\p{{ExtPict}})*"
_CHARACTER = rf"{_EMOJI}|[^\s\x1c-\x1f\p{{Cc}}{_IGNORABLE}]{_MARK}*"
_INNER = rf"(?:{_MARK}|(?:['’]|{_FORMAT})(?={_LETTER}|{_DIGIT}))"
_WORD = rf"(?:{_LETTER}{_INNER}*|{_DIGIT}(?:{_INNER}|[.,٫٬．，](?={_DIGIT}))*)+"
_PATTERNS = {"words": regex.compile(f"{_WORD}|{_CHARACTER}", regex.V1), "chars": regex.compile(_CHARACTER, regex.V1)}


def normalise(text, lowercase=False):
    return unicodedata.normalize("NFC", text.lower() if lowercase else text)


def tidied(text):
    """What a new `words` store makes of raw text before it splits it."""
    return re.sub("[‘’]", "'", re.sub(r"\xad|\x1b(\[[0-?]{0,61}|\()[@-~]", "", text))


def tokenise(text, tokenizer="words", lowercase=False):
    text = normalise(text, lowercase)
    return text.split() if tokenizer == "whitespace" else _PATTERNS[tokenizer].findall(text)


def key_hash(tokens):
    key, *rest = (xxhash.xxh3_64_intdigest(token.encode()) for token in tokens)
    for token in rest:
        x = (key * 0x9E3779B97F4A7C15 + token) & MASK
        x = ((x ^ x >> 32) * 0xD6E8FEB86659FD93) & MASK
        key = x ^ x >> 32
    return key


def mentions(tags):
    found, is_open = [], False
    for at, tag in enumerate(tags):
        if tag != "O":
            if is_open and tag[0] in "IMEL" and found[-1][2] == tag[2:]:
                found[-1][1] = at + 1
            else:
                found.append([at, at + 1, tag[2:]])
        is_open = tag[0] in "BIM"
    return found


class Model:
    def __init__(self, ngrams=(2, 2), tokenizer="words", lowercase=False, count="occurrences"):
        self.once = set if count == "documents" else list
        self.orders = range(ngrams[0], ngrams[1] + 1)
        self.tokenizer, self.lowercase = tokenizer, lowercase
        self.total = Counter()
        self.labels = defaultdict(Counter)

    def keys(self, document):
        if isinstance(document, str):
            lines = [tokenise(line, self.tokenizer, self.lowercase) for line in re.split("[\r\n]", document)]
        else:
            lines = [[normalise(token, self.lowercase) for token in document]]
        return [tuple(line[at : at + n]) for line in lines for n in self.orders for at in range(len(line) - n + 1)]

    def add(self, document, label=None):
        self.total.update(keys := self.once(self.keys(document)))
        for name in [label] if isinstance(label, str) else label or ():
            self.labels[name].update(keys)
        return self

    def add_tagged(self, tokens, tags, contexts="left"):
        self.add(tokens)
        tokens = [normalise(token, self.lowercase) for token in tokens]
        found = defaultdict(list)
        for start, stop, kind in mentions(tags):
            if contexts != "right":
                found[f"left:{kind}"] += [tuple(tokens[start - n : start]) for n in self.orders if n <= start]
            if contexts != "left":
                found[f"right:{kind}"] += [
                    tuple(tokens[stop : stop + n]) for n in self.orders if stop + n <= len(tokens)
                ]
        for label, keys in found.items():
            self.labels[label].update(self.once(keys))

    def kept(self, label, theta):
        return {key: (count, self.total[key]) for key, count in self.labels[label].items() if count > theta}

    def totals(self, counter):
        return {n: sum(count for key, count in counter.items() if len(key) == n) for n in self.orders}

    def assert_matches(self, store):
        info = store.info()
        assert info.totals == self.totals(self.total)
        assert info.labels == {label: self.totals(counter) for label, counter in self.labels.items()}
        assert info.promoted == len({key for label in self.labels for key in self.kept(label, info.theta)})
        for label in self.labels:
            assert kept(store, label) == self.kept(label, info.theta)
            if not info.frozen:
                assert kept(store, label, estimator="mle") == self.kept(label, 0)
        for label in [] if info.frozen else list(self.labels)[:1]:
            for key, count in list(self.total.items())[:: len(self.total) // 40 + 1]:
                assert store.counts(key, label)[::2] == (self.labels[label][key], count)


def kept(store, label, **query):
    return {row.key: (row.f_nu, row.f_de) for row in store.top(label, None, **query)}


def contents(store):
    """Everything that a store says, to compare two."""
    info = store.info()
    return info.totals, info.labels, info.promoted, {label: store.top(label, None) for label in info.labels}


def generated_lines(count, seed=0, vocabulary=2000):
    """Generated text with a few frequent words and many rare ones."""
    rng = random.Random(seed)
    return [" ".join(f"w{int(vocabulary ** rng.random())}" for _ in range(rng.randint(1, 14))) for _ in range(count)]


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    content = "".join(f"{line}\n" for line in content) if isinstance(content, list) else content
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(name)


def read_reuters(path):
    with gzip.open(path, "rt") as file:
        for sentence in file.read().split("\n\n"):
            rows = [line.split("\t") for line in sentence.splitlines() if not line.startswith("-DOCSTART-")]
            if rows:
                yield [row[0] for row in rows], [row[1] for row in rows]


class Log:
    """Writes lines that never repeat, each of two bigrams, and knows every line ever written."""

    def __init__(self):
        self.model, self.written = Model(), 0

    def append(self, path, count, word="line"):
        lines = [f"{word} n{self.written + n} k{n % 3}\n" for n in range(count)]
        with open(path, "a") as file:
            file.writelines(lines)
        self.written += count
        self.model.add("".join(lines), "x")
        return path

    def assert_counted(self, store):
        assert store.info().totals == {2: self.model.total.total()}
        assert kept(store, "x", estimator="mle") == self.model.kept("x", 0)


def killed_at_write(writes, run):
    """Call `run` in a child process, which is killed once it has made so many of LMDB's transactions."""

    def child():
        real, left = Environment.write, itertools.count(writes, -1)
        Environment.write = lambda *given: real(*given) if next(left) else os.kill(os.getpid(), signal.SIGKILL)
        run()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
