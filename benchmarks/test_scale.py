"""Ten times the text, and thousands of commits."""

import zlib
from collections import Counter
from itertools import chain, islice, pairwise

import pytest
from harness import DATA, MB, Job, clear, split_labelled
from jobs import token_lists

import keyratio

COPIES = 10


@pytest.fixture(scope="session")
def large(text):
    """Generated: ten copies of the text. Each respells its own half of the words outside the commonest 1,000."""
    path = DATA / f"{text.stem}-{text.stat().st_size}-large.txt"
    if not path.exists():
        words = [word for word, _ in Counter(chain.from_iterable(token_lists(text))).most_common()]
        with (DATA / "growing").open("w", encoding="utf-8") as out:
            for copy in range(COPIES):
                spelling = {word: word for word in words}
                spelling |= {
                    word: f"{word}{copy}" for word in words[1000:] if copy and zlib.crc32(word.encode()) >> copy & 1
                }
                out.writelines(" ".join(map(spelling.__getitem__, tokens)) + "\n" for tokens in token_lists(text))
        (DATA / "growing").rename(path)
    return split_labelled(path, 50)


def count(path, files):
    with keyratio.open(path, "c", tokenizer="whitespace") as store:
        store.add_files(files[0], "x")
        store.add_files(files[1])
        return store.info()


def test_time_a_token(race, report, standard, large):
    jobs = {"small": Job("keyratio", standard), "large": Job("keyratio", large)}
    peer = {"ClickHouse small": Job("clickhouse", standard), "ClickHouse large": Job("clickhouse", large)}
    inside = {"small inside": lambda: count("live.kr", standard), "large inside": lambda: count("live.kr", large)}
    seconds = race(jobs | peer | inside, 3, clear)
    small, big = count("small.kr", standard), count("large.kr", large)
    assert big.totals[2] == COPIES * small.totals[2]
    report(
        f"{COPIES}x the text: {seconds['large']:.1f} s beside {seconds['small']:.2f}, "
        f"{big.file_bytes / MB:.0f} MB beside {small.file_bytes / MB:.0f}"
    )
    report(f"ClickHouse: {seconds['ClickHouse large']:.1f} s beside {seconds['ClickHouse small']:.2f}")
    report("time a token grows, whole process", seconds["large"] / COPIES / seconds["small"], at_most=1.4)
    report("time a token grows, after start-up", seconds["large inside"] / COPIES / seconds["small inside"])


def test_time_a_token_with_every_line_labelled(race, report, standard, large):
    sizes = {"large": large, "small": standard}
    seconds = race({size: Job("keyratio_labelled", files) for size, files in sizes.items()}, 3, clear)
    report(
        f"every line labelled, {seconds['large']:.1f} s beside {seconds['small']:.2f}; time a token grows",
        seconds["large"] / COPIES / seconds["small"],
        at_most=1.4,
    )


@pytest.mark.parametrize("memory", [64, 256])
def test_heap(report, standard, large, memory):
    small, big = (Job("keyratio", files, k=20, memory=memory * MB).peaks() for files in (standard, large))
    report(f"memory={memory}MB, {COPIES}x the text (RSS {big[1]:.0f} MB); heap MB", big[0], at_most=memory + 64)
    report(f"memory={memory}MB, heap grows from {small[0]:.0f} MB by", big[0] / small[0], at_most=1)


def test_many_commits(race, report, text):
    lists = list(islice(token_lists(text), 100_000))
    with keyratio.open("live.kr", "c") as store:
        for commit in range(5000):
            with store.batch() as batch:
                for number, tokens in enumerate(lists[commit::5000]):
                    batch.add(tokens, None if number % 4 else "x")
        store.backup("compact.kr")
    keys = [pair for tokens in lists[::20] for pair in pairwise(tokens)]
    with keyratio.open("live.kr") as worn, keyratio.open("compact.kr") as fresh:
        assert worn.top("x", None) == fresh.top("x", None)
        slow, quick = race(
            {
                name: lambda s=s: [s.ratio(key, "x") for key in keys]
                for name, s in {"worn": worn, "fresh": fresh}.items()
            }
        ).values()
        report("after 5,000 commits, look-up time over the compacted store's", slow / quick, at_most=1)
        report(
            "after 5,000 commits, file over its compacted size",
            worn.info().file_bytes / fresh.info().file_bytes,
            at_most=2,
        )
