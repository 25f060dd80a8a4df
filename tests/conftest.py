import functools
import os
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from reference import STRESS

import keyratio
from keyratio.storage.checking import check

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=1000 if STRESS else 60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def new_store(tmp_path):
    """Opens writable stores, and checks each when the test ends."""
    opened = []

    def open_store(name=None, **options):
        opened.append(keyratio.open(tmp_path / (name or f"store{len(opened)}.kr"), "c", **options))
        return opened[-1]

    yield open_store
    for store in opened:
        store.close()
        assert check(store.path) == []


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture(scope="session")
def corpora():
    if "KEYRATIO_CORPORA" not in os.environ:
        pytest.skip("KEYRATIO_CORPORA is not set")
    return Path(os.environ["KEYRATIO_CORPORA"])


@pytest.fixture
def cli():
    """Runs the command line, which must never show a traceback."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "keyratio", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def web(tmp_path):
    """The address of the folder `site`, served on loopback."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
