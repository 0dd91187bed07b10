"""Sends actions to a body's world at the control rate, and leaves it at rest."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from recoup.core.errors import ContractError, RecoupError, RobotError
from recoup.core.motion import VELOCITY_LASTS, ActionLimits
from recoup.core.stream import Floats
from recoup.core.world import World


class Drive:
    """Two actions are never less than a step apart, since a limit of speed counts on that.

    The `world` may have `look()`, to read its sensors anew, `halt()`, for the end of a motion, and
    `executed`, what it made of the last action.
    """

    def __init__(self, world: World, rate_hz: float) -> None:
        self.world, self._period_s = world, 1 / rate_hz
        self.limits: ActionLimits | None = None
        self.commanded: Floats | None = None
        self.late_s = 0.0
        """For how long in all the robot has waited for actions that were due."""
        self._due: float | None = None
        self._look_s = 0.0
        self._left: Floats | None = None
        self._lock = threading.RLock()
        self._lapse: threading.Timer | None = None

    def begin(self, limits: ActionLimits) -> None:
        """Look afresh for a motion. A joint that was moved at rest goes on from where it is now.

        One that only lags, as a gripper on its object does, goes on from its last command.
        """
        if limits.lacking or not (joints := limits.joints):
            raise ContractError(*limits.lacking)
        self.limits = limits
        self.look()
        if (sent := self.commanded) is not None and self._left is not None:
            at, left = joints.at(self.world.observation), joints.at(self._left)
            moved = ~joints.relative & (np.abs(at - sent) > np.abs(left - sent) + joints.travel)
            self.commanded = np.where(moved, at, sent)

    def wait(self) -> None:
        """Return when the next action is due."""
        if self._due:
            time.sleep(max(0.0, self._due - time.perf_counter()))

    def send(self, action: Floats) -> None:
        """Send an action now. A velocity lapses unless another action follows in time."""
        self.wait()
        with self._lock, faults():
            now = time.perf_counter()
            self.late_s += now - (self._due or now)
            self._due = now + self._period_s
            self._cancel()
            self.commanded = action
            if self._under_way():
                self._lapse = threading.Timer(VELOCITY_LASTS * self._period_s, self._lapsed)
                self._lapse.start()
            self.world.step(action)
            executed = getattr(self.world, "executed", action)
            self.commanded = np.where(np.isfinite(executed), executed, action)

    def settle(self) -> None:
        """Look as late in this step as leaves the next on time."""
        if self._due:
            time.sleep(max(0.0, self._due - self._look_s - time.perf_counter()))
        began = time.perf_counter()
        self.look()
        self._look_s = time.perf_counter() - began

    def look(self) -> None:
        """Read the sensors."""
        with self._lock, faults():
            optional(self.world, "look")()

    def rest(self) -> None:
        """End the motion."""
        with self._lock, faults():
            self._cancel()
            self._brake()
            self._due, self._left = None, np.array(self.world.observation)
            optional(self.world, "halt")()

    def _under_way(self) -> bool:
        joints = self.limits and self.limits.joints
        return bool(joints and self.commanded is not None and self.commanded[joints.velocity].any())

    def _brake(self) -> None:
        if self.limits and self._under_way():
            self.world.step(still := self.limits.still(self.world.observation, self.commanded))
            self.commanded = still

    def _lapsed(self) -> None:
        """A fault is left for the loop, whose next action or rest will meet it too."""
        with self._lock, suppress(Exception):
            if self._lapse is threading.current_thread():
                self._brake()

    def _cancel(self) -> None:
        if self._lapse:
            self._lapse.cancel()
        self._lapse = None


def optional(owner: object, method: str) -> Callable[..., Any]:
    """A method, or if there is none, one that does nothing."""
    return getattr(owner, method, lambda *_: None)


@contextmanager
def faults() -> Iterator[None]:
    """A driver's error is the robot's, and no fault in recoup."""
    try:
        yield
    except RecoupError:
        raise
    except Exception as error:
        said = " ".join(str(error).split()).rstrip(".")[:400]
        raise RobotError(
            f"The robot failed with {type(error).__name__}: {said}.",
            "Check its power, cables and settings, then run the same again.",
        ) from error
