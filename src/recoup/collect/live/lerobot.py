"""A LeRobot robot as a task. Only `device_from` imports LeRobot."""

import importlib
import json
import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recoup.collect.console.messages import ConsoleCommand, Verb
from recoup.collect.lerobot import Action, LeRobotRig, Observation
from recoup.collect.live.body import RobotBody
from recoup.collect.live.desk import Desk, Prompt, TerminalDesk, command
from recoup.collect.live.drive import faults, optional
from recoup.collect.live.task import LiveTask
from recoup.collect.live.world import OutcomeSource
from recoup.core.contract import Contract
from recoup.core.errors import MissingExtraError, UsageError, suggest
from recoup.core.observation import IMAGES
from recoup.core.roles import is_gripper
from recoup.core.stream import Floats
from recoup.core.vocabulary import Quantity
from recoup.core.world import ACTION, Spaces
from recoup.runtime.files import PathLike

_BUTTONS: dict[str, Verb] = {
    "is_intervention": "take_over",
    "success": "success",
    "rerecord_episode": "abort",
    "failure": "failure",
    "terminate_episode": "failure",
}


class RobotTask(LiveTask):
    """A LeRobot `Robot` that is to do `task` within `seconds`, at `fps` steps a second.

    Its state, actions and cameras are named as in LeRobot's datasets. It is connected when first
    needed, and then disconnected by `close`. `teleop` drives in a takeover, as for `LeRobotRig`.
    Between scenes the arm goes to the joint positions in `home`: by default, those of the first
    scene's start. The other arguments are those of `LiveTask`.
    """

    def __init__(
        self,
        robot: Any,
        task: str,
        *,
        seconds: float,
        fps: float = 30.0,
        contract: Contract | PathLike | None = None,
        outcomes: OutcomeSource = "person",
        encoder: str | None = None,
        teleop: Any = None,
        teleop_processor: Callable[[tuple[Action, Observation]], Action] | None = None,
        home: Mapping[str, float] | None = None,
        desks: Sequence[Desk] | None = None,
    ) -> None:
        rig = LeRobotRig(robot, teleop, fps=fps, teleop_processor=teleop_processor)
        if not (task.strip() and 1 <= seconds * fps < math.inf):
            raise UsageError("A robot needs a task and a time.", "Give its text, and seconds.")
        if outcomes == "environment":
            raise UsageError("A robot gives no outcomes.", "Choose person, rule or judge.")
        robot = _Robot(rig, " ".join(task.split()), round(seconds * fps))
        desks = [*([TerminalDesk()] if desks is None else desks), _Buttons(rig)]
        super().__init__(robot, contract=contract, outcomes=outcomes, encoder=encoder, desks=desks)
        for name in (home or {}).keys() - set(rig.joints):
            raise UsageError(f"The home names no joint '{name}'.", suggest(name, rig.joints))
        if home:
            self.remember_home(np.array([home.get(name, np.nan) for name in rig.joints], float))


class _Robot(RobotBody):
    def __init__(self, rig: LeRobotRig, name: str, horizon: int) -> None:
        self._rig, self.name, self.horizon = rig, name, horizon
        self._specs, self._connected = rig.contract().streams, ExitStack()
        actions = tuple(rig.robot.action_features)
        if odd := [
            n for n, kind in rig.robot.action_features.items() if not isinstance(kind, type)
        ]:
            raise UsageError(f"The action '{odd[0]}' is an array.", "Give each number a name.")
        self.spaces = Spaces(
            observation=tuple(rig.joints),
            action=actions,
            low=(-math.inf,) * len(actions),
            high=(math.inf,) * len(actions),
            rate_hz=rig.fps,
            grippers=tuple(c for c, n in enumerate(actions) if is_gripper("", n, len(actions))),
            quantity=self._specs[ACTION].quantity or Quantity.UNKNOWN,
            cameras=tuple(IMAGES + key for key, shape in rig.pictures.items() if shape[2] == 3),
            instruction=name,
        )
        self.metadata = rig.metadata()
        self.steps = 0

    def connect(self) -> bool:
        """LeRobot may ask about a calibration here, so it comes before recoup's own questions."""
        with faults():
            for device in (self._rig.robot, self._rig.teleop):
                if device is not None and not getattr(device, "is_connected", True):
                    device.connect()
                    self._connected.callback(device.disconnect)
        return True

    def close(self) -> None:
        self._connected.close()

    def look(self) -> None:
        rig = self._rig
        self._seen = seen = rig.robot.get_observation()
        self.observation = np.array([seen[key] for key in rig.joints], dtype=np.float64)
        self.streams = {f"observation.{key}": seen.get(key) for key in rig.others}
        for key in rig.pictures:
            bgr = self._specs[IMAGES + key].colour_order == "bgr"
            self.streams[IMAGES + key] = seen[key][..., ::-1] if bgr else seen[key]

    def step(self, action: ArrayLike) -> None:
        asked = dict(zip(self.spaces.action, np.asarray(action).tolist(), strict=True))
        sent = self._rig.robot.send_action(dict(asked)) or {}
        self.executed = np.array([sent.get(name, value) for name, value in asked.items()], float)
        self.steps += 1

    def halt(self) -> None:
        if getattr(self._rig.robot, "supports_command_hold", False):
            self._rig.robot.hold()

    def by_hand(self, still: Floats) -> Floats:
        if self._rig.teleop is None:
            return still
        last = dict(zip(self.spaces.action, still, strict=True))
        asked = self._rig.by_hand(None, self._seen, last, alone=False)
        return np.array([asked[name] for name in last], dtype=np.float64)


class _Buttons:
    """A teleoperator's buttons as a desk. It is `closed`, as no button answers every question."""

    closed = True

    def __init__(self, rig: LeRobotRig) -> None:
        self._rig, self._down = rig, set[str]()

    def show(self, prompt: Prompt) -> None:
        pass

    def heard(self) -> list[ConsoleCommand]:
        with faults():
            before, self._down = self._down, self._rig.read_teleop()[1] or set()
        pressed = [verb for name, verb in _BUTTONS.items() if name in self._down - before]
        if "take_over" in pressed:
            optional(self._rig.processor, "reset")()
        ending = [verb for verb in pressed if verb != "take_over"][:1]
        let_go: list[Verb] = ["hand_back"] if "is_intervention" in before - self._down else []
        return list(map(command, ending or pressed or let_go))


def device_from(table: Mapping[str, Any], kind: str, where: str) -> Any:
    """The `robot` or the `teleoperator` that LeRobot's options of that name would make."""
    try:
        makers = importlib.import_module(f"lerobot.{kind}s")
    except ImportError as error:
        raise MissingExtraError(
            f"{where} names a LeRobot {kind}, but LeRobot cannot be imported: {error}.",
            "Install recoup in the environment in which `lerobot-record` runs your robot.",
        ) from error
    importlib.import_module("lerobot.utils.import_utils").register_third_party_plugins()
    for package in (makers, importlib.import_module("lerobot.cameras")):
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            with suppress(ImportError):  # Each type registers itself, if its driver is there.
                importlib.import_module(found.name)
    configs, name = getattr(makers, f"{kind.title()}Config"), str(table.get("type", ""))
    if name not in (known := configs.get_known_choices()):
        raise UsageError(f"{where}: LeRobot has no {kind} of type '{name}'.", suggest(name, known))
    try:
        config = importlib.import_module("draccus").decode(configs, json.loads(json.dumps(table)))
        return getattr(makers, f"make_{kind}_from_config")(config)
    except Exception as error:
        raise UsageError(
            f"{where}: LeRobot refuses the {kind}: {' '.join(str(error).split()).rstrip('.')}.",
            "Give the keys that `lerobot-record` takes for it.",
        ) from error
