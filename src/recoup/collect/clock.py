"""The recorder's clock: the system's, or one that a simulator moves."""

import time

from recoup.core.stream import NS
from recoup.core.vocabulary import ClockKind


class SystemClock:
    """Unix nanoseconds that never run backwards, whatever happens to the time of day."""

    domain, kind = "recorder", ClockKind.MEASURED

    def __init__(self) -> None:
        self.monotonic_to_unix_ns = time.time_ns() - time.monotonic_ns()

    def now_ns(self) -> int:
        """The time now."""
        return time.monotonic_ns() + self.monotonic_to_unix_ns

    def catch_up(self) -> None:
        """Between attempts, follow a time of day that has jumped, as it does after a suspend."""
        if abs(behind_ns := time.time_ns() - self.now_ns()) > NS:
            self.monotonic_to_unix_ns += behind_ns


class StepClock(SystemClock):
    """Counts an attempt's steps from its true start, so a wait for the policy leaves no gap."""

    def __init__(self) -> None:
        super().__init__()
        self.kind = ClockKind.NOMINAL
        self._now_ns = time.time_ns()

    def now_ns(self) -> int:
        """The time of this step."""
        return self._now_ns

    def advance(self, seconds: float) -> None:
        """Count a step."""
        self._now_ns += round(seconds * NS)

    def catch_up(self) -> None:
        """Begin the next attempt at the time of day."""
        self._now_ns = max(self._now_ns, time.time_ns())


class SimulatedClock:
    """A clock that moves only when told. Under it, the recorder waits and never drops a sample."""

    domain, kind = "simulated", ClockKind.MEASURED

    def __init__(self, start_ns: int | None = None) -> None:
        self._now_ns = time.time_ns() if start_ns is None else start_ns

    def now_ns(self) -> int:
        """The simulated time, as Unix nanoseconds."""
        return self._now_ns

    def advance(self, seconds: float) -> None:
        """Let time pass."""
        self._now_ns += round(seconds * NS)


class DecisionClock(SimulatedClock):
    """For recording a policy's decisions after the event, each at the time it was asked for."""

    domain, kind = "recorder", ClockKind.DECISION

    def move_to(self, now_ns: int) -> None:
        """Stand at this time."""
        self._now_ns = now_ns


RecorderClock = SystemClock | SimulatedClock
