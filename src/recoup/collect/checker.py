"""A process that checks closed attempts, so that the gates never hold up the next one.

It takes in its run's recordings whenever it reads a line, answers with a line, and ends with its
input. It reports no errors: what it leaves, the recorder takes in itself, and meets the same error.
"""

import contextlib
import os
import subprocess
import sys

from recoup.collect.spool import Spool
from recoup.store.store import Store


class Checker:
    """The recorder's handle on that process, which starts when first asked."""

    def __init__(self, spool: Spool) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, str(spool.store.path), spool.run]
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._environment = threads | spool.store.environment
        self._process: subprocess.Popen[bytes] | None = None
        self._unanswered = 0

    def ask(self) -> None:
        """Have the waiting recordings taken in."""
        with contextlib.suppress(OSError):
            self._process = self._process or subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=os.environ | self._environment,
                start_new_session=True,  # Ctrl-C is for the recorder.
            )
            assert self._process.stdin is not None
            self._process.stdin.write(b"\n")
            self._unanswered += 1

    def wait(self) -> None:
        """Return once all that was asked is done, or the process has died."""
        while self._unanswered and self._process and self._process.stdout:
            self._unanswered -= 1
            if not self._process.stdout.readline():
                self.close()

    def close(self) -> None:
        """Let the process finish and end."""
        if process := self._process:
            self._process, self._unanswered = None, 0
            process.communicate()


def _serve(store_path: str, run: str) -> None:
    with Store.open(store_path) as store:
        for _ in sys.stdin.buffer:
            with contextlib.suppress(Exception):
                Spool(store, run).take_in()
            print(flush=True)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)
    _serve(*sys.argv[1:])
