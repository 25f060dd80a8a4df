import os
import platform
import statistics
import time
from importlib.metadata import version
from pathlib import Path

import pytest
from harness import DATA, RESULTS, split_labelled
from make_text import make_text

FINDINGS = []


def pytest_addoption(parser):
    parser.addoption("--text", type=Path, help="count this UTF-8 text, rather than the standard one")
    parser.addoption("--data", type=Path, help="for the paper: a folder of train, dev and test files in CoNLL format")


def pytest_terminal_summary(terminalreporter):
    tools = ", ".join(
        f"{name} {version(name)}" for name in ("keyratio", "numpy", "lmdb", "pyarrow", "chdb", "polars", "duckdb")
    )
    lines = [
        f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}; {tools}",
        "",
        *FINDINGS,
    ]
    terminalreporter.section("findings")
    terminalreporter.write_line("\n".join(lines))
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / "findings.txt").write_text("\n".join(lines) + "\n")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    DATA.mkdir(exist_ok=True)
    RESULTS.mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def report():
    """Notes a finding. A missed target is reported, and never fails the run."""

    def note(what, value=None, at_least=None, at_most=None):
        line = what if value is None else f"{what}: {value:,.3g}" if abs(value) < 1000 else f"{what}: {value:,.0f}"
        if at_least is not None:
            line += f" (target ≥ {at_least:.3g}: {'met' if value >= at_least else 'MISSED'})"
        if at_most is not None:
            line += f" (target ≤ {at_most:.3g}: {'met' if value <= at_most else 'MISSED'})"
        FINDINGS.append(line)

    return note


@pytest.fixture
def race(benchmark):
    """Median seconds by name. The contenders take turns, so that a slow spell hits them all."""

    def run(contenders, rounds=9, before=lambda: None):
        (first, ours), *peers = contenders.items()
        times = {name: [] for name, _ in peers}

        def peers_turn():
            for name, peer in peers:
                before()
                start = time.perf_counter()
                peer()
                times[name].append(time.perf_counter() - start)
            before()

        benchmark.pedantic(ours, setup=peers_turn, rounds=rounds)
        medians = {first: benchmark.stats.stats.median} | {
            name: statistics.median(found) for name, found in times.items()
        }
        benchmark.extra_info.update({str(name): seconds for name, seconds in medians.items()})
        return medians

    return run


def made(name):
    DATA.mkdir(exist_ok=True)
    if not (DATA / f"{name}.txt").exists():
        make_text(name, DATA / f"{name}.txt")
    return DATA / f"{name}.txt"


@pytest.fixture(scope="session")
def text(request):
    DATA.mkdir(exist_ok=True)
    own = request.config.getoption("--text")
    return request.config.invocation_params.dir / own if own else made("latin")


@pytest.fixture(scope="session")
def standard(text):
    return split_labelled(text, 50)


@pytest.fixture(scope="session")
def half(text):
    return split_labelled(text, 2)


@pytest.fixture(scope="session")
def japanese(text):
    """Real text, repeated to the standard text's size so that start-up weighs the same."""
    once = made("japanese").read_bytes()
    (DATA / "japanese-repeated.txt").write_bytes(once * max(1, round(text.stat().st_size / len(once))))
    return split_labelled(DATA / "japanese-repeated.txt", 50)


@pytest.fixture(scope="session")
def reuters():
    if "KEYRATIO_CORPORA" not in os.environ:
        pytest.skip("KEYRATIO_CORPORA is not set")
    return Path(os.environ["KEYRATIO_CORPORA"], "reuters87")
