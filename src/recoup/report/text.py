"""Small pieces that every terminal rendering shares."""

import re
from collections.abc import Iterable

from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

STYLES = {"fail": "red", "poor": "red", "warn": "yellow", "pass": "green", "info": "cyan"}


def console(*, stderr: bool = False) -> Console:
    """A console that prints strings as they are: no markup, emoji codes or highlighting."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Text from a user or a dataset, on one line and unable to control the terminal."""
    return _CONTROL.sub("\ufffd", " ".join(str(text).split()))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 episode`, `2 episodes`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def name_ranges(names: Iterable[str], *, most: int = 12) -> str:
    """Episode numbers or keys in brief: `0–3, 7 and 12 more`."""
    groups: list[list[str]] = []
    for name in names:
        last = groups[-1][-1] if groups else ""
        if name.isdecimal() and last.isdecimal() and int(name) == int(last) + 1:
            groups[-1].append(name)
        else:
            groups.append([name])
    shown = [", ".join(g) if len(g) < 3 else f"{g[0]}–{g[-1]}" for g in groups[:most]]
    rest = sum(map(len, groups[most:]))
    return printable(", ".join(shown) + (f" and {rest:,} more" if rest else ""))
