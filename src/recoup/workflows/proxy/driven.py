"""A robot whose own program is an openpi client, as a live task. recoup stands as its server.

    request -> observation -> policy -> `executed` steps of the loop -> reply -> request ...

A step is one action, as on any robot, so that the loop's limits and withdrawals hold unchanged.
But the actions are gathered, and only leave as a reply. In between, the pictures stand still, and
the state is reckoned from the actions.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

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
    """A client that executes the first `executed` actions of each reply, and then asks again.

    A reply is filled up to `rows` with actions that hold the arm still. `cameras` are those that
    models may read, named as in attempts. A client may be silent for `timeout_s`.
    """

    executed: int = Field(ge=1, le=1000)
    rows: int | None = Field(default=None, le=1000)
    cameras: tuple[str, ...] = ()
    host: str = "127.0.0.1"
    port: int = Field(default=8001, ge=0, le=65535)
    timeout_s: float = Field(default=10, gt=0, le=3600)
    max_message_mb: float = Field(default=MAX_MESSAGE_BYTES / 2**20, gt=0)

    @model_validator(mode="after")
    def _executes_no_more_than_it_gets(self) -> Self:
        if self.rows is not None and self.rows < self.executed:
            raise ValueError("`rows` cannot be fewer than `executed`")
        return self


class OpenpiTask(LiveTask):
    """A robot whose openpi client connects here, and that is to do `task` within `seconds`.

    `client` is the `[openpi]` table of [its file](proxy.md#retry-and-improve): `executed` is how
    many actions of each reply the client executes. The other arguments are those of `LiveTask`.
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
        body = _Client(task.strip(), seconds, contract := load_contract(contract), settings)
        super().__init__(body, contract=contract, outcomes=outcomes, encoder=encoder, desks=desks)

    def relay_to(self, server: "OpenpiPolicy") -> None:
        """Have a server sent the client's requests as they are, and the client its metadata."""
        self.body.server, server.request = server, lambda _: self.body.request
        if server.options.steps is None:  # So that a value model judges what is executed.
            server.options = server.options.model_copy(update={"steps": self.spaces.stride})


class _Client(RobotBody):
    """While the loop thinks or rests, a request is left waiting.

    It serves one connection only: a client that starts again may have moved the arm unseen.
    """

    paced = True

    def __init__(
        self, name: str, seconds: float, contract: Contract, settings: ClientSettings
    ) -> None:
        spaces, self._limits = described_robot(contract)
        cameras = tuple(IMAGES + camera.removeprefix(IMAGES) for camera in settings.cameras)
        self.name, self._settings, stride = name, settings, settings.executed
        self.spaces = replace(spaces, cameras=cameras, instruction=name, stride=stride)
        self.horizon = stride * math.ceil(seconds * spaces.rate_hz / stride)
        self.server: OpenpiPolicy | None = None
        self.steps = 0
        self._line: Line | None = None
        self._asked: Asked | None = None
        self._gathered: list[Floats] = []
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
            self._reply()

    def step(self, action: ArrayLike) -> None:
        self._moving, self._last = True, np.array(action, dtype=np.float64)
        self._gathered.append(self._last)
        self.observation = self._limits.after(self.observation, self._last)
        self.steps += 1
        if len(self._gathered) == self._settings.executed and self._asked:
            self._reply()

    def halt(self) -> None:
        self._moving = False
        if self._gathered and self._asked:
            self._reply()

    def _reply(self) -> None:
        """Send what has been gathered, and wait until the robot has executed it."""
        settings, gathered, asked = self._settings, self._gathered, self._asked
        self._gathered, self._asked = [], None
        if self._line is None or asked is None:
            raise RobotError("The robot's client has been lost.", "Run the same again to go on.")
        still = self._limits.hold(
            self._limits.still(self.observation, self._last), self.observation, self._last
        )
        rows = gathered + [still] * ((settings.rows or settings.executed) - len(gathered))
        self._last = rows[settings.executed - 1]
        patience_s = settings.executed / self.spaces.rate_hz + settings.timeout_s
        self._take(self._line.answer(asked, pack_message({ACTIONS: np.array(rows)}), patience_s))

    def _take(self, asked: Asked) -> None:
        if isinstance(asked.message, str):
            raise RobotError("A request is text, and not openpi's.", "Send it with openpi-client.")
        self.request = unpack_message(asked.message)
        seen = with_state(read_request(self.request)[0])
        if seen.task and untagged(seen.task).strip() != self.name:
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
        self.streams = {name: array for name, array in seen.items() if name != STATE}
        self._asked = asked
