"""What one command costs, with all the processes that it starts. For Linux."""

import os
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SAMPLE_EVERY_S = 0.5


@dataclass(frozen=True)
class Cost:
    """`peak_mb` is the most resident memory of all processes together."""

    cpu_s: float
    wall_s: float
    peak_mb: float


def measure(command, output, *, fine=(0,), **options):
    """Run `command` with its output in a file. An exit status that is not `fine` is an error."""
    peak_bytes, ended = 0, threading.Event()

    def watch():
        nonlocal peak_bytes
        while not ended.wait(SAMPLE_EVERY_S):
            peak_bytes = max(peak_bytes, _resident(process.pid))

    errors = output.with_suffix(".err")
    with output.open("wb") as out, errors.open("wb") as err:
        start = time.perf_counter()
        process = subprocess.Popen([*map(str, command)], stdout=out, stderr=err, **options)
        threading.Thread(target=watch, daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start
        ended.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in fine or "Traceback" in errors.read_text(errors="replace"):
        raise SystemExit(f"{command[0]} ended with {process.returncode}; see {errors}")
    peak_mb = max(peak_bytes, usage.ru_maxrss * 1024) / 1e6
    return Cost(round(usage.ru_utime + usage.ru_stime, 2), round(wall_s, 2), round(peak_mb))


def _resident(pid):
    """The resident bytes of a process and its descendants."""
    children, pages = defaultdict(list), {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):  # It may end at any moment.
            fields, own = stat.read_text().rpartition(")")[2].split(), int(stat.parent.name)
            children[int(fields[1])].append(own)
            pages[own] = int(fields[21])
    family = [pid]
    for member in family:
        family += children[member]
    return sum(pages.get(member, 0) for member in family) * os.sysconf("SC_PAGESIZE")
