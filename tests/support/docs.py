"""Reads the examples out of a Markdown page.

An HTML comment on the line before a fence steers it: `file: NAME` writes the block to that file,
`exit: N` expects that status, and `not run: WHY` skips it.
"""

import re
import shlex
import subprocess
from dataclasses import dataclass

from support.cli import Ran, recoup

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


def run_shell(text):
    """Run a bash block. Plain `recoup` commands run in this process, which saves its imports."""
    lines = [line for line in text.replace("\\\n", " ").splitlines() if line.strip()]
    unquoted = re.sub(r"'[^']*'|\"[^\"$`]*\"|\s#.*", "", "\n".join(lines))
    if re.search(r"[|&;<>$`*{~]", unquoted) or not all(x.startswith("recoup ") for x in lines):
        ran = subprocess.run(["bash", "-ec", text], capture_output=True, text=True)
        return Ran(ran.returncode, ran.stdout, ran.stderr)
    for line in lines:
        if (ran := recoup(*shlex.split(line, comments=True)[1:])).status:
            break
    return ran
