"""The count tables that the paper's experiment runs on: generated to its statistics, or counted from files."""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

import keyratio

PARTS = ("train", "dev", "test")
LABELS = ("left:LOC", "left:ORG")
EVERY = "every"

# The paper's Table 2 as (distinct, all), and its Table 4.
PAPER_SIZES = {
    "train": {EVERY: (1_468_292, 4_002_930), "left:LOC": (31_294, 64_072), "left:ORG": (44_946, 94_737)},
    "dev": {EVERY: (230_528, 401_445), "left:LOC": (4_318, 6_116), "left:ORG": (6_443, 9_946)},
    "test": {EVERY: (231_931, 403_145), "left:LOC": (4_164, 5_876), "left:ORG": (6_544, 9_857)},
}
PAPER_KEPT = {"left:LOC": 3_207, "left:ORG": 4_097}


@dataclass
class Dataset:
    name: str
    counts: dict  # by part, then by label or EVERY: a Counter of "first second"

    def unlabelled(self, part, label):
        return self.counts[part][EVERY] - self.counts[part][label]


def counted(folder, share):
    """Real data, with the first `share` of the training file."""
    counts = {}
    for part in PARTS:
        paths = sorted(Path(folder).glob(f"*{part}*"))
        if len(paths) != 1:
            raise keyratio.InputError(f"{folder} must hold exactly one file with {part!r} in its name")
        with pa.input_stream(paths[0]) as file:
            sentences = file.read().decode("utf-8-sig").split("\n\n")
        Path("part.conll").write_text(
            "\n\n".join(sentences[: round(len(sentences) * (share if part == "train" else 1))]), "utf-8"
        )
        keyratio.build("part.kr", "part.conll", EVERY, theta=0)
        with keyratio.open("part.kr") as store:
            counts[part] = {
                label: Counter({" ".join(row.key): row.f_nu for row in store.ranked(label)})
                for label in (EVERY, *LABELS)
            }
    return Dataset(Path(folder).name + ("" if share == 1 else f"-{share:g}"), counts)


def _zipf(rng, count, extra):
    """`extra` occurrences spread over `count` keys, the first keys getting most."""
    weights = 1 / np.arange(10, count + 10)
    return rng.multinomial(extra, weights / weights.sum())


def _draw(rng, weights, count):
    """Distinct indices, likelier by weight, the likeliest first."""
    return np.argsort(rng.exponential(size=len(weights)) / weights)[:count]


def generated():
    """Tables with exactly the statistics of the paper's Tables 2 and 4. The keys and their overlap are made up."""
    rng = np.random.default_rng(0)
    syllables = ["".join(pair) for pair in product("bdgkmnprst", "aeiou")]
    words = ["".join(parts) for parts in product(syllables, repeat=3)]
    universe = 3_000_000
    affinity = {label: 1 / (rng.permutation(universe) + 10.0) ** 1.1 for label in LABELS}
    commonness = 1 / np.arange(10.0, universe + 10)
    counts = {}
    for part, sizes in PAPER_SIZES.items():
        columns = {label: np.zeros(universe, np.int64) for label in sizes}
        for label in LABELS:
            distinct, occurrences = sizes[label]
            own = np.ones(distinct, np.int64)
            kept = PAPER_KEPT[label] if part == "train" else distinct
            if part == "train":
                own[:kept], own[kept : 2 * kept] = 3, 2
            own[:kept] += _zipf(rng, kept, occurrences - own.sum())
            columns[label][_draw(rng, affinity[label], distinct)] = own
        every = columns[EVERY] = sum(columns[label] for label in LABELS)
        distinct, occurrences = sizes[EVERY]
        every[_draw(rng, np.where(every, 1e-30, commonness), distinct - np.count_nonzero(every))] = 1
        present = np.flatnonzero(every)
        every[present] += _zipf(rng, len(present), occurrences - every.sum())
        counts[part] = {
            label: Counter(
                {f"{words[at % 99_991]} {words[at // 97]}": int(column[at]) for at in np.flatnonzero(column).tolist()}
            )
            for label, column in columns.items()
        }
    return Dataset("generated", counts)
