"""Options that several commands share. One that is not given is left out, so the library's default holds."""

from __future__ import annotations

from typing import Any

import click

from keyratio import estimators
from keyratio.budget import DEFAULT_MEMORY
from keyratio.cli.helping import Decorator, group
from keyratio.kernel.text.splitting import TOKENIZERS
from keyratio.periods import UNITS as PERIOD_UNITS
from keyratio.reading.options import CONTEXTS, FORMATS, UNITS
from keyratio.remote import is_url, without_secrets
from keyratio.settings import COUNTS


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def shown(path: str) -> str:
    return without_secrets(path) if is_url(path) else path


def flag(*names: str, help: str) -> Decorator:
    return click.option(*names, is_flag=True, default=None, help=help)


def several(name: str, metavar: str, help: str) -> Decorator:
    return click.option(name, multiple=True, metavar=metavar, help=f"{help} Repeatable.")


def files(name: str, help: str) -> Decorator:
    return several(name, "FILE", help)


store_and_label = group(click.argument("store"), click.argument("label"))
as_json = click.option("--json", "as_json", is_flag=True, help="Write JSON Lines.")
plot = click.option("--plot", metavar="FILE", help="Also draw it, as .png, .svg or .pdf.")
memory = click.option("--memory", metavar="SIZE", help=f"Memory budget.  [default: {DEFAULT_MEMORY}]")
resources = group(
    memory,
    click.option("--threads", type=int, metavar="N", help="Threads.  [default: by cores and memory]"),
    section="Resources",
)
cutoff = click.option("--cutoff", type=int, metavar="RANK", help="The last rank that counts.  [default: 4000]")
max_ledger = group(
    click.option("--max-ledger", metavar="SIZE", help="Cap the ledger; past the cap, counts are bounds."),
    section="Settings",
)
wait = click.option("--wait", is_flag=True, help="Wait for another writer to finish.")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Count on this Dask cluster.")
label = click.option("--label", multiple=True, metavar="L", help="Count everything in the files under this label.")
background = files("--background", "Text that counts towards the total alone.")

theta = click.option(
    "--theta", type=float, metavar="T", help="Keep keys seen more than T times under a label.  [default: 2]"
)
ngrams = click.option("--ngrams", metavar="N|N-M", help="An order or a range of them, from 1 to 8.  [default: 2]")
splitting = group(
    click.option("--tokenizer", type=click.Choice(TOKENIZERS), help="How raw text is split.  [default: words]"),
    flag("--lowercase", help="Lowercase every token."),
    click.option(
        "--normalize/--no-normalize",
        default=None,
        help="Straighten apostrophes, and drop soft hyphens and colour codes.  [default: on for words]",
    ),
)
count = click.option(
    "--count", type=click.Choice(COUNTS), help="With documents, a key counts once in each.  [default: occurrences]"
)
settings = group(theta, ngrams, splitting, count, section="Settings")

text_reading = group(
    click.option("--format", type=click.Choice(FORMATS), help="[default: by suffix and content]"),
    click.option("--encoding", metavar="NAME", help="[default: utf-8]"),
    several("--text-field", "NAME", "A field with text or tokens, if not `text`."),
    several("--where", "FIELD=VALUE", "Keep only these records."),
    click.option("--pattern", metavar="REGEX", help="Read lines by the named groups text, label and time."),
    several("--mask", "REGEX", "Turn each match into one placeholder token."),
    click.option("--unit", type=click.Choice(UNITS), help="What a document of plain text is.  [default: line]"),
    several("--include", "GLOB", "Read only the files that match."),
    several("--exclude", "GLOB", "Leave out the files that match."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option("--tag-names", metavar="O,B-PER,...", help="What integer tags stand for."),
    click.option(
        "--no-header",
        "header",
        flag_value=False,
        default=None,
        help="The table has no header; name columns 1, 2, ...",
    ),
    click.option("--token-column", type=int, metavar="N", help="The CoNLL column with the token, from 1."),
    click.option("--tag-column", type=int, metavar="N", help="The CoNLL column with the tag."),
    click.option("--tags-field", metavar="NAME", help="The field with a tag for each token.  [default: tags]"),
    click.option("--spans-field", metavar="NAME", help="The field with character spans.  [default: entities]"),
    flag("--skip-bad", help="Skip bad records and report how many, instead of stopping."),
    section="Reading files",
)
count_reading = group(
    click.option("--count-field", metavar="NAME", help="In a table of counts, the column with the count."),
    click.option("--total", type=int, metavar="N", help="A table of counts' total, unlisted keys included."),
)
reading = group(
    text_reading,
    click.option("--label-field", metavar="NAME", help="The field with each record's label.  [default: label]"),
    click.option("--label-from", type=click.Choice(["folder"]), help="Label each file by its folder's name."),
    flag("--class-names", help="Name integer labels as a Hugging Face file does."),
    click.option(
        "--contexts",
        type=click.Choice(CONTEXTS),
        help="Which side of a mention gets a label.  [default: left]",
    ),
    count_reading,
    section="Labels and counts in files",
)
periods = group(
    click.option("--period", metavar="NAME", help="Count what is new into this period."),
    click.option("--per", type=click.Choice(list(PERIOD_UNITS)), help="Count each record into the period of its time."),
    click.option("--time-field", metavar="NAME", help="The field with each record's time.  [default: the clock]"),
    click.option("--time-format", metavar="FORMAT", help="As for strptime.  [default: ISO 8601 or epoch]"),
    click.option("--keep", type=int, metavar="N", help="Drop all but the newest N periods."),
    section="Periods",
)

against = click.option(
    "--against", metavar="all|rest|LABEL", help="The denominator.  [default: all; rest for g2 and log_ratio]"
)
lam = click.option("--lam", type=float, metavar="L", help="λ, for l2 and elastic.  [default: 0.01]")
estimator = group(
    click.option("--estimator", type=click.Choice(estimators.NAMES), help="[default: l1]"), lam, section="Query"
)
query_theta = group(click.option("--theta", type=float, metavar="T", help="[default: the store's]"), section="Query")
during = click.option("--during", metavar="A[..B]", help="Only this period, or those from A to B.")
asking = group(estimator, query_theta, against, during, section="Query")
scoring = group(
    click.option("--estimator", type=click.Choice(estimators.NAMES), help="Take its mean over the n-grams instead."),
    lam,
    query_theta,
    click.option("--against", metavar="all|rest|LABEL", help="The denominator.  [default: rest; all with a ratio]"),
    during,
    section="Query",
)
filters = group(
    click.option("--order", type=int, metavar="N", help="Only keys of N tokens."),
    click.option("--min-count", type=int, metavar="N", help="Only keys seen at least N times under the label."),
    click.option("--contains", metavar="TOKEN", help="Only keys that hold this token."),
    click.option(
        "--words-only/--punctuation", default=None, help="Leave out, or keep, keys that have a token of punctuation."
    ),
    click.option("--stopwords", metavar="FILE", help="Leave out keys that hold one of these words."),
    several("--exclude-keys", "REGEX", "Leave out keys that match."),
    flag("--collapse", help="Show one row for the fragments of a repeated phrase."),
    section="Filters",
)
stats = flag("--stats", help="Add rates per million, G², its p-value, and the log ratio with its 95% interval.")
how_many = group(
    click.option("-k", type=click.IntRange(0), default=20, show_default=True, help="How many."),
    click.option("--all", "everything", is_flag=True, help="All of them."),
)


def plots_for(*paths: str | None) -> Any:
    """The plots module if a picture is wanted, having checked that it can be made."""
    if not any(paths):
        return None
    from keyratio import plots

    for path in filter(None, paths):
        plots.require_plottable(path)
    return plots
