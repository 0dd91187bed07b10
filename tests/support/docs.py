"""Reads the examples out of a Markdown page.

An HTML comment on the line before a fence steers it: `file: NAME` writes the block to that file,
`exit: N` expects that status, and `not run: WHY` skips it.
"""

import re
from dataclasses import dataclass

_BLOCK = re.compile(
    r"^(?:<!-- (?P<key>file|exit|not run): (?P<value>[^\n]*?) -->\n+)?"
    r"```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    line: int
    language: str
    text: str
    file: str | None
    status: int


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for found in _BLOCK.finditer(text):
        key, value = found["key"], found["value"]
        if key == "file" or (key != "not run" and found["language"] in ("bash", "python")):
            yield Block(
                line=text.count("\n", 0, found.start("text")),
                language=found["language"],
                text=found["text"],
                file=value if key == "file" else None,
                status=int(value) if key == "exit" else 0,
            )
