"""A robot whose own program is an openpi client, as a live task. recoup stands as its server.

    request -> observation -> one step of the loop -> reply -> request ...

No message can take back a reply, so each holds one action, and the rest of the policy's chunk stays
here. Limits and stops then hold at every step, as on any robot.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from recoup.checking.contracts import load_contract
from recoup.collect.live.body import RobotBody
from recoup.collect.live.desk import Desk
from recoup.collect.live.task import LiveTask
from recoup.collect.live.world import OutcomeSource
from recoup.core.contract import Contract
from recoup.core.errors import RobotError, UsageError
from recoup.core.observation import IMAGES, STATE
from recoup.core.settings import Settings, parse_settings
from recoup.core.stream import Floats
from recoup.core.wording import listing
from recoup.formats.openpi import (
    ACTIONS,
    MAX_MESSAGE_BYTES,
    pack_message,
    read_request,
    unpack_message,
    with_state,
)
from recoup.formats.shared.tags import untagged
from recoup.runtime.files import PathLike
from recoup.workflows.proxy.described import described_robot, state_in
from recoup.workflows.proxy.line import Asked, Line

if TYPE_CHECKING:
    from recoup.learn.openpi import OpenpiPolicy

log = logging.getLogger("recoup.robot")


class ClientSettings(Settings):
    """A client that should execute the first action of each reply, and then ask again.

    A reply is filled up to `rows` with actions that hold the arm still. `cameras` are those that
    models may read, named as in attempts. A client may be silent for `timeout_s`.
    """

    rows: int = Field(default=1, ge=1, le=1000)
    cameras: tuple[str, ...] = ()
    host: str = "127.0.0.1"
    port: int = Field(default=8001, ge=0, le=65535)
    timeout_s: float = Field(default=10, gt=0, le=3600)
    max_message_mb: float = Field(default=MAX_MESSAGE_BYTES / 2**20, gt=0)


class OpenpiTask(LiveTask):
    """A robot whose openpi client connects here, and that is to do `task` within `seconds`.

    `client` is the `[openpi]` table of [its file](proxy.md#retry-and-improve). The other
    arguments are those of `LiveTask`.
    """

    body: "_Client"

    def __init__(
        self,
        task: str,
        *,
        seconds: float,
        contract: Contract | PathLike | None = None,
        outcomes: OutcomeSource = "person",
        encoder: str | None = None,
        desks: Sequence[Desk] | None = None,
        **client: Any,
    ) -> None:
        settings = parse_settings(ClientSettings, client, "The openpi client", UsageError)
        if not (task.strip() and 0 < seconds < math.inf):
            raise UsageError("A robot needs a task and a time.", "Give its text, and seconds.")
        if outcomes == "environment":
            raise UsageError("A robot gives no outcomes.", "Choose person, rule or judge.")
        contract = load_contract(contract)
        body = _Client(" ".join(task.split()), seconds, contract, settings)
        super().__init__(body, contract=contract, outcomes=outcomes, encoder=encoder, desks=desks)

    def relay_to(self, server: "OpenpiPolicy") -> None:
        """Have a server sent the client's requests as they are, and the client its metadata."""
        self.body.server, server.request = server, lambda _: self.body.request


class _Client(RobotBody):
    """While the loop thinks or rests, a request is left waiting.

    It serves one connection only: a client that starts again may have moved the arm unseen.
    """

    def __init__(
        self, name: str, seconds: float, contract: Contract, settings: ClientSettings
    ) -> None:
        spaces, self._limits = described_robot(contract)
        cameras = tuple(IMAGES + camera.removeprefix(IMAGES) for camera in settings.cameras)
        self.name, self._settings = name, settings
        self.spaces = replace(spaces, cameras=cameras, instruction=name)
        self.horizon = max(1, round(seconds * spaces.rate_hz))
        self.server: OpenpiPolicy | None = None
        self.steps = 0
        self._line: Line | None = None
        self._asked: Asked | None = None
        self._lost = RobotError("The robot's client has been lost.", "Run the same again to go on.")
        self._last: Floats | None = None
        self._moving = False

    def connect(self) -> None:
        """Wait for the client, so that the person is asked to start only once the robot can."""
        if self._line is None:
            settings = self._settings
            greeting = self.server.greeting() if self.server else pack_message({})
            largest = round(settings.max_message_mb * 2**20)
            self._line = line = Line(settings.host, settings.port, largest, greeting)
            if not line.listener.loopback:
                log.warning("Whoever can reach this port can pose as the robot.")
            log.warning("Waiting for the robot's client at %s.", line.listener.url)
            self._take(line.first())

    def close(self) -> None:
        line, self._line, self._asked, self._last = self._line, None, None, None
        if line:
            line.listener.close()
        if self.server:
            self.server.close()

    def look(self) -> None:
        """A request that has waited shows the past. Only a reply, to hold still, gets a new one."""
        if not self._moving:
            self._reply(self._still())

    def step(self, action: ArrayLike) -> None:
        self._moving = True
        self.steps += 1
        self._reply(np.array(action, dtype=np.float64))

    def halt(self) -> None:
        self._moving = False

    def _still(self) -> Floats:
        still = self._limits.still(self.observation, self._last)
        return self._limits.hold(still, self.observation, self._last)

    def _reply(self, action: Floats) -> None:
        """Send an action, and wait until the robot has executed it and asks again."""
        if self._line is None or self._asked is None:
            raise self._lost
        rest = [self._limits.still(self.observation, action)] * (self._settings.rows - 1)
        reply = pack_message({ACTIONS: np.array([action, *rest])})
        asked, self._asked, self._last = self._asked, None, action
        try:
            after = self._line.answer(asked, reply, self._settings.timeout_s)
        except RobotError as error:
            self._lost = error
            raise
        self._take(after)

    def _take(self, asked: Asked) -> None:
        self._asked = asked  # Even one that does not fit can be told to stop.
        if isinstance(asked.message, str):
            raise RobotError("A request is text, and not openpi's.", "Send it with openpi-client.")
        self.request = unpack_message(asked.message)
        seen = with_state(read_request(self.request)[0])
        if seen.task and untagged(seen.task).split() != self.name.split():
            raise RobotError(
                f"The client's prompt is {seen.task!r:.200}, and the task is {self.name!r}.",
                "Give both the same text.",
            )
        if lacking := [camera for camera in self.spaces.cameras if camera not in seen.pictures]:
            sent = listing([name.removeprefix(IMAGES) for name in seen.pictures]) or "none"
            raise RobotError(
                f"The client sends no camera '{lacking[0].removeprefix(IMAGES)}'.",
                f"Under [openpi], name `cameras` of those that it sends: {sent}.",
            )
        self.observation = state_in(seen, self.spaces)
        self.streams = {name: seen[name] for name in seen.pictures}
        self.extras = {n: array for n, array in seen.items() if n not in (STATE, *seen.pictures)}
