"""Runs each page's examples in order, in one folder: `python` as a script, `pycon` as a doctest, and
`console` on a terminal, where any output shown must be what appears on stdout.
"""

import doctest
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from terminal import on_terminal

import keyratio
from keyratio.cli import command
from keyratio.reading.options import ReadOptions

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(python|pycon|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def words(text):
    return re.sub(r"\x1b\[[\d;]*m|─", "", text).split()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    names = {}
    for kind, body in EXAMPLE.findall(page.read_text()):
        if kind == "python":
            Path("example.py").write_text(body)
            subprocess.run([sys.executable, "example.py"], check=True)
        elif kind == "pycon":
            test = doctest.DocTestParser().get_doctest(body, names, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False).failed
            names = test.globs
        else:
            for line, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
                shown = on_terminal(["bash", "-c", line], stderr=False)
                assert not expected or words(shown) == words(expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_complete():
    commands, api, inputs = ((ROOT / f"docs/{name}.md").read_text() for name in ("commands", "api", "inputs"))
    assert [name for name in command.commands if f"`{name} " not in commands] == []
    flags = {
        flag for sub in command.commands.values() for option in sub.params for flag in option.opts if flag[0] == "-"
    }
    assert [flag for flag in flags if not re.search(rf"`{flag}[ `]", commands + inputs)] == []
    members = [
        name for kind in (keyratio.Store, keyratio.Batch) for name, _ in inspect.getmembers(kind) if name[0] != "_"
    ]
    assert [name for name in (*keyratio.__all__, *members) if not re.search(rf"[`.]{name}\b", api)] == []
    assert [name for name in ReadOptions.__annotations__ if f"`{name}`" not in inputs] == []
