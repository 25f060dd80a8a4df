"""Rebuild the benchmark texts from Debian 12 packages: python benchmarks/make_text.py {latin,japanese,manuals} OUT

Nothing is installed; `apt-get download` needs an `apt-get update` first.
"""

import gzip
import html
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory


def unzipped(path):
    with gzip.open(path) as file:
        return file.read().decode(errors="replace")


def without_markup(text):
    return html.unescape(re.sub("<[^>]*>", "", text))


def latin(share):
    """Webster's dictionary, the Linux manual and Littré's dictionary: 19.5M tokens, a paragraph a line."""
    manual = sorted(share.glob("doc/linux-doc-6.1/Documentation/**/*.gz"))
    books = [unzipped(share / "dictd/gcide.dict.dz").replace("[1913 Webster]", "")]
    books += [unzipped(page) for page in manual if page.suffixes[-2:-1] in ([".rst"], [".txt"])]
    passages = [passage for book in books for passage in re.split(r"\n\s*\n", book)]
    passages += without_markup(unzipped(share / "stardict/dic/XMLittre.dict.dz")).split("\n")
    return [" ".join(words) for words in map(str.split, passages) if len(words) > 2]


def japanese(share):
    """The lines of manual pages and help texts that are mostly Japanese."""
    pages = [unzipped(page) for page in sorted(share.glob("man/ja/*/*.gz")) if not page.is_symlink()]
    pages += [
        without_markup(page.read_text(errors="replace")) for page in sorted(share.rglob("*.html")) if page.is_file()
    ]
    lines = (line.strip() for page in pages for line in page.splitlines())
    return [line for line in lines if 2 * len(re.findall("[\u3040-\u9fff]", line)) > max(len(line), 8)]


def manuals(share):
    """The distinct paragraphs of Russian, Greek and German help texts, and of Russian and Ukrainian manual pages."""
    pages = [
        without_markup(page.read_text(errors="replace")) for page in sorted(share.rglob("*.html")) if page.is_file()
    ]
    pages += [unzipped(page) for page in sorted(share.glob("man/*/*/*.gz")) if not page.is_symlink()]
    lines = (line.split() for page in pages for line in page.splitlines())
    return list(dict.fromkeys(" ".join(words) for words in lines if len(words) > 2))


TEXTS = {
    "manuals": (manuals, [*(f"libreoffice-help-{code}" for code in ("ru", "el", "de")), "manpages-ru", "manpages-uk"]),
    "latin": (latin, ["dict-gcide", "linux-doc-6.1", "stardict-xmlittre"]),
    "japanese": (
        japanese,
        ["manpages-ja", "manpages-ja-dev", "debian-reference-ja", "libreoffice-help-ja", "gimp-help-ja"],
    ),
}


def make_text(name, out):
    extract, packages = TEXTS[name]
    with TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "-qq", "download", *packages], cwd=folder, check=True)
        for archive in sorted(Path(folder).glob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)
        lines = extract(Path(folder, "usr/share"))
    Path(out).write_bytes("".join(f"{line}\n" for line in lines).encode())


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in TEXTS:
        sys.exit(__doc__)
    make_text(*sys.argv[1:])
