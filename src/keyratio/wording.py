"""Words for people, in which users' text stays text."""

import re

# Controls, which drive terminals and break rows, and overrides that reverse the text after them.
UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def warn(message: str) -> None:
    import logging

    logging.getLogger("keyratio").warning("%s", printable(message))
