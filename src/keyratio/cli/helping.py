"""Commands whose --help groups their options, and ends with an example."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]

_OWN = "Options"


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_OWN: []}
        for option in self.get_params(ctx):
            if record := isinstance(option, click.Option) and option.get_help_record(ctx):
                sections.setdefault(getattr(option, "section", _OWN), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write(f"  keyratio {self.name} {self.epilog}\n")


def command(example: str) -> Decorator:
    """`example` is what follows the command's name."""
    return click.command(cls=_Command, epilog=example)


def group(*decorators: Decorator, section: str = "") -> Decorator:
    def apply(function: Any) -> Any:
        before = len(getattr(function, "__click_params__", ()))
        for decorator in reversed(decorators):
            function = decorator(function)
        for option in function.__click_params__[before:] if section else ():
            vars(option).setdefault("section", section)
        return function

    return apply
