"""Runs picklable jobs and returns their results in order."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

from recoup.model.errors import RecoupError, UsageError

J = TypeVar("J")
R = TypeVar("R")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Executor(Protocol):
    """Somewhere to run jobs."""

    def map(
        self, work: Callable[[J], R], jobs: Iterable[J], *, crashed: Callable[[J], R] | None = None
    ) -> Iterator[R]:
        """`work(job)` for each job, in order.

        A job that kills its process (a decoder's segfault, the memory killer) gives
        `crashed(job)` instead, and the other jobs go on.
        """


@dataclass(frozen=True)
class LocalExecutor:
    """Processes on this machine: one per core by default, and none extra for `workers=1`."""

    workers: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"Cannot run with {self.workers} workers.", "Ask for 1 or more.")

    def map(
        self, work: Callable[[J], R], jobs: Iterable[J], *, crashed: Callable[[J], R] | None = None
    ) -> Iterator[R]:
        """See `Executor.map`. Only a few jobs per worker are in flight at a time."""
        import loky

        workers = min(self.workers or loky.cpu_count(), 4 * loky.cpu_count())
        if workers == 1:
            yield from map(work, jobs)
            return
        waiting = iter(jobs)
        while suspects := (yield from _until_broken(work, waiting, workers)):
            for job in suspects:
                if (yield from _until_broken(work, iter([job]), 1)):
                    if crashed is None:
                        raise RecoupError(
                            "A worker process died.", "Free some memory, or use fewer workers."
                        )
                    yield crashed(job)


def _until_broken(
    work: Callable[[J], R], jobs: Iterator[J], workers: int
) -> Generator[R, None, list[J]]:
    """Yield results until a worker dies, then return the jobs that were in flight."""
    import loky

    # loky rather than multiprocessing: it neither forks threaded decoders nor re-runs the
    # caller's script, so no `if __name__ == "__main__"` is needed.
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(os.getpid(),), env=_ONE_THREAD
    )
    in_flight: deque[J] = deque()
    futures: deque[Future[Any]] = deque()
    try:
        while True:
            for job in islice(jobs, 4 * workers - len(futures)):
                in_flight.append(job)
                futures.append(pool.submit(work, job))
            if not futures:
                return []
            result = futures.popleft().result()
            in_flight.popleft()
            yield result
    except BrokenExecutor:
        return list(in_flight)
    finally:
        pool.shutdown(wait=True, kill_workers=bool(in_flight))


def _start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
