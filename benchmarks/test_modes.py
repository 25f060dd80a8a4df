"""Live, capped and built stores, and the capped store beside lossy counters."""

import gzip
import sys
from collections import Counter
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from harness import MB, Job, assert_agree, clear, run

import keyratio
from keyratio import estimators
from keyratio.evaluation import evaluate, rank_recall, trade_offs

LABELS = ("left:LOC", "left:ORG")


def test_the_three_stores(race, report, standard):
    jobs = {
        "built": Job("build", standard),
        "live, then frozen": Job("keyratio", standard, freeze=True),
        "live": Job("keyratio", standard),
        "ClickHouse": Job("clickhouse", standard),
        "capped at 8MB": Job("keyratio", standard, max_ledger="8MB"),
    }
    built, frozen, *_ = jobs.values()
    assert_agree([built, frozen])
    seconds = race(jobs, before=clear)
    report(f"standard job, ClickHouse: {seconds['ClickHouse']:.2f} s")
    report("a capped store, over a live one", seconds["capped at 8MB"] / seconds["live"], at_most=1.5)
    del jobs["ClickHouse"]
    for name, job in jobs.items():
        heap, _ = job.peaks()
        with keyratio.open("frozen.kr" if job is built else "live.kr") as store:
            disk = store.info().file_bytes / MB
        report(f"standard job, {name}: {seconds[name]:.2f} s, heap {heap:.0f} MB, disk {disk:.1f} MB")
    report("build, times add and freeze in one process", seconds["live, then frozen"] / seconds["built"], at_least=1.5)
    report("build, share of their bytes written", built.outcome().written / frozen.outcome().written, at_most=0.1)


def test_build_as_a_command(race, report, standard):
    command, (labelled, unlabelled) = Path(sys.executable).with_name("keyratio"), standard
    settings = "--label", "x", "--tokenizer", "whitespace"

    def add_and_freeze():
        run(command, "add", "live.kr", labelled, *settings)
        run(command, "add", "live.kr", unlabelled)
        run(command, "freeze", "live.kr", "frozen.kr")

    def build():
        run(command, "build", "frozen.kr", labelled, "--background", unlabelled, *settings)

    ours, theirs = race({"build": build, "add and freeze": add_and_freeze}, before=clear).values()
    report(f"keyratio build, {ours:.2f} s beside {theirs:.2f}; times the three commands", theirs / ours, at_least=1.5)


def test_dask(race, report, standard):
    def count(add):
        with keyratio.open("live.kr", "c", tokenizer="whitespace") as store:
            add(store, standard[0], "x")
            add(store, standard[1])
            outcomes.add((store.info().promoted, store.info().totals[2]))

    outcomes = set()
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        cluster.get_client() as client,
    ):
        contenders = {
            "Dask": lambda: count(partial(keyratio.distributed.add_files, client)),
            "threads": lambda: count(keyratio.Store.add_files),
        }
        dask, threads = race(contenders, 7, clear).values()
    assert len(outcomes) == 1
    report(f"two Dask workers, {dask:.2f} s; over two threads", dask / threads, at_most=2)


def test_candidates(report, standard):
    peaks = [
        keyratio.build(
            "frozen.kr", standard[0], "x", background=standard[1], tokenizer="whitespace", ngrams=(1, 6), theta=theta
        ).peak_candidates
        for theta in (2, 0)
    ]
    report(
        f"orders 1-6, {peaks[0]:,} candidates at θ = 2 and {peaks[1]:,} at 0; share", peaks[0] / peaks[1], at_most=0.1
    )


@pytest.mark.parametrize("cap", [2, 6])
def test_the_capped_file(report, standard, cap):
    Job("keyratio", standard, max_ledger=cap * MB)()
    with keyratio.open("live.kr") as store:
        info = store.info()
    report(
        f"standard job under a {cap} MB cap, file apart from the table over the cap",
        (info.file_bytes - info.table_bytes) / info.max_ledger,
        at_most=5,
    )


@pytest.mark.parametrize("label", LABELS)
def test_the_three_stores_on_reuters(report, reuters, label):
    live, capped, built = modes = trade_offs(
        reuters / "train.conll.gz", label, test=reuters / "test.conll.gz", thetas=[], max_ledger="2MB"
    ).modes
    assert built.auc == live.auc
    for mode in modes:
        report(
            f"Reuters {label}, {mode.mode}: {mode.count_seconds:.2f} s, RSS {mode.peak_rss_bytes / MB:.0f} MB, "
            f"disk {mode.disk_bytes / MB:.1f} MB, AUC {mode.auc:.4f}"
        )
    report(f"Reuters {label}, share of the exact AUC under a 2 MB cap", capped.auc / live.auc, at_least=0.97)


def sentences(path, kind):
    """Each sentence's bigrams, and those left of a mention of this kind."""
    for block in gzip.decompress(path.read_bytes()).decode().split("\n\n"):
        rows = [line.split("\t") for line in block.splitlines()]
        keys = [f"{a[0]} {b[0]}" for a, b in pairwise(rows)]
        yield keys, [key for key, row in zip(keys, rows[2:], strict=False) if row[1] == f"B-{kind}"]


def lossy_counters(nbytes):
    """Makers of (add, get), each within `nbytes`."""
    from bounter import CountMinSketch, HashTable
    from datasketches import frequent_strings_sketch

    def bounter(counter):
        return counter.increment, counter.__getitem__

    def frequent_items():
        # 3/4 of its slots fill, and serialise to about 23 bytes an item.
        sketch = frequent_strings_sketch(int(np.log2(nbytes / 23 / 0.75)))
        return sketch.update, sketch.get_estimate

    return {
        "bounter HashTable": lambda: bounter(HashTable(size_mb=nbytes // MB)),
        "bounter CountMinSketch": lambda: bounter(CountMinSketch(size_mb=nbytes // MB)),
        "DataSketches frequent items": frequent_items,
    }


@pytest.mark.parametrize("label", LABELS)
def test_capped_beside_lossy_counters(report, reuters, label):
    """Each has 2 MB: the peers 1 MB for each of their two counters, keyratio for its ledger and its table."""
    train, test = (list(sentences(reuters / f"{part}.conll.gz", label[5:])) for part in ("train", "test"))
    keys = sorted({key for every, _ in test for key in every})
    correct = {key for _, own in test for key in own}
    total, own = (Counter(key for sentence in train for key in sentence[side]) for side in (0, 1))

    def l1(own_count, total_count):
        f_nu, f_de = np.array(list(map(own_count, keys))), np.array(list(map(total_count, keys)))
        return estimators.l1(f_nu, own.total(), np.maximum(f_de, f_nu), total.total())

    scores = {"exact": l1(own.__getitem__, total.__getitem__)}
    with keyratio.open("capped.kr", "c", max_ledger="1.8MB") as store:
        for start in range(0, len(train), 500):
            every, labelled = (
                Counter(key for sentence in train[start : start + 500] for key in sentence[side]) for side in (0, 1)
            )
            with store.batch() as batch:
                batch.add_counts(every - labelled)
                batch.add_counts(labelled, label)
        assert store.info().ledger_bytes + store.info().table_bytes <= 2 * MB
        scores["keyratio, capped"] = store.ratios(keys, label)
    for name, make in lossy_counters(MB).items():
        counters = make(), make()
        for sentence in train:
            for (add, _), side in zip(counters, sentence, strict=True):
                for key in side:
                    add(key)
        scores[name] = l1(counters[1][1], counters[0][1])
    for name, found in scores.items():
        auc = rank_recall(found, [key in correct for key in keys]).mean()
        report(
            f"Reuters {label} in 2 MB, {name}: AUC {auc:.4f}, "
            f"{np.sum(found > scores['exact'] * (1 + 1e-9)):,} ratios too high"
        )


def test_long_patterns(report, reuters):
    for order in range(1, 7):
        keyratio.build("frozen.kr", reuters / "train.conll.gz", ngrams=order)
        with keyratio.open("frozen.kr") as store:
            for label in LABELS:
                auc = {result.estimator: result.auc for result in evaluate(store, label, reuters / "test.conll.gz")}
                report(
                    f"order {order}, {label}: l1 {auc['l1']:.4f}, threshold {auc['threshold']:.4f}, "
                    f"lead {auc['l1'] - auc['threshold']:+.4f}"
                )
