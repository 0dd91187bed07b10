"""Meta-World's tasks for the Sawyer arm, with two cameras and object-relative observations.

The physics and the test of success are Meta-World's own. Its rewards and observations, which take
longer than the physics, are left out.

How and when an attempt went wrong is told from contacts and positions that a robot lacks.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from recoup.core.errors import UsageError, suggest
from recoup.core.label import Label
from recoup.core.observation import SCENE, WRIST
from recoup.core.statistics import runs
from recoup.core.stream import Floats, Picture
from recoup.core.vocabulary import Cause, LabelSource, Outcome, Quantity
from recoup.core.world import Spaces
from recoup.sim.drawing import Painter
from recoup.sim.physics import ENVIRONMENTS, Edit, Physics, SceneState, mujoco, physics
from recoup.sim.sentences import SENTENCES

TASKS = tuple(sorted(n.removesuffix("-v3") for n in ENVIRONMENTS if not n.startswith("stick-")))
"""Every task but the two with a stick, whose second object the observation leaves out."""

_CAMERAS = {SCENE: "scene", WRIST: "gripperPOV"}

HAND, GRIPPER, OBJECT, TURN, GOAL = slice(0, 3), 3, slice(4, 7), slice(7, 11), slice(11, 14)
SPACES = Spaces(
    observation=(
        *(f"hand_{axis}" for axis in "xyz"),
        "gripper",
        *(f"object_{axis}" for axis in "xyz"),
        *(f"object_q{axis}" for axis in "wxyz"),
        *(f"{name}_{axis}" for name in ("goal", "to_object", "to_goal") for axis in "xyz"),
    ),
    action=("dx", "dy", "dz", "gripper"),
    low=(-1.0,) * 4,
    high=(1.0,) * 4,
    rate_hz=80.0,
    grippers=(3,),
    quantity=Quantity.DELTA,
    own=(0, 1, 2, 3),
    cameras=tuple(_CAMERAS),
)
"""Metres. `to_object` runs from the hand and `to_goal` from the object. An action of 1 moves the
hand's target by 1 cm, or closes the gripper; `gripper` in the observation is 1 when open.
All but the hand and the gripper is privileged."""

_HORIZONS = {"pick-place": 100, "peg-insert-side": 140, "assembly": 140, "coffee-pull": 120}
_USUAL_HORIZON = 160
_WITHDRAWAL_STEPS = 72  # At most, for the way back and again for the way home.
LONGEST_WITHDRAWAL = 2 * _WITHDRAWAL_STEPS
_FLICKER_STEPS = 6
_ARRIVED_M, _LOOK_BACK_M = 0.005, 0.05
_GAIN, _LAG_STEPS, _STILL_M = 25, 4, 0.001
_BRUSH_M = 0.002
_FINISH: dict[str, tuple[str | None, float]] = {
    "assembly": ("RoundNut", 0.12),
    "basketball": (None, 0.2),
    "bin-picking": (None, 0.051),
    "coffee-pull": (None, 0.071),
    "coffee-push": (None, 0.071),
    "hand-insert": (None, 0.051),
    "peg-insert-side": ("pegHead", 0.071),
    "pick-out-of-hole": (None, 0.071),
    "pick-place": (None, 0.071),
    "pick-place-wall": (None, 0.071),
    "push": (None, 0.051),
    "push-back": (None, 0.071),
    "push-wall": (None, 0.071),
    "shelf-place": (None, 0.071),
}
"""Success is impossible, so is not tested, while this site (or the object) is further from the
goal than this."""

_FIRM_STEPS = 4
_LOST_STEPS = 6
_LIFTED_M = 0.02
_PROGRESS_M = 0.01
_SHUT = 0.32
_NEAR_M = 0.1


class Moment(NamedTuple):
    """The truth after one step. `reach` is from hand to object, `remaining` from there to goal."""

    holding: bool
    opening: float
    height: float
    reach: float
    remaining: float


@dataclass(frozen=True)
class SawyerTask:
    """A Meta-World task by name. `steps` replaces its time limit, and `edit` changes its model."""

    name: str
    steps: int | None = None
    edit: Edit | None = None

    def __post_init__(self) -> None:
        if self.name not in TASKS:
            raise UsageError(f"There is no task '{self.name}'.", suggest(self.name, TASKS, most=50))

    @property
    def horizon(self) -> int:
        """See `Task.horizon`."""
        return self.steps or _HORIZONS.get(self.name, _USUAL_HORIZON)

    @property
    def spaces(self) -> Spaces:
        """See `Task.spaces`."""
        return replace(SPACES, instruction=SENTENCES[self.name])

    def start(self, scene: int) -> "SawyerWorld":
        """See `Task.start`."""
        return SawyerWorld(self, scene)


class SawyerWorld:
    """One scene. See `World`. `holding` is whether both fingers touch the object.

    `collided` stays true once the arm has pressed over 2 mm into anything but the object.
    """

    def __init__(self, task: SawyerTask, scene: int) -> None:
        self._physics = shared = physics(task.name, task.edit)
        self._saved: SceneState | None = None
        self._load()
        shared.lay_out(scene)
        model, data = shared.model, shared.data
        body = model.jnt_bodyid[shared.object_joint]
        site, self._finish = _FINISH.get(task.name, (None, np.inf))
        # Views of MuJoCo's own arrays, which show whichever world is loaded.
        self._hand, self._turn = data.body("hand").xpos, data.xquat[body]
        self._claws = data.body("leftclaw").xpos, data.body("rightclaw").xpos
        self._tip = data.site(site).xpos if site else None
        self._pads = model.geom("leftpad_geom").id, model.geom("rightpad_geom").id
        self._of_object = (model.body_weldid[model.geom_bodyid] == body).tolist()
        self._of_arm = (model.body_rootid[model.geom_bodyid] == model.body("hand").rootid).tolist()
        self._moments: list[Moment] = []
        self._path: list[Floats] = []
        self.steps = self._began = 0
        self.succeeded = self.ended = self.holding = self.collided = False
        self.observation = self._observe()
        self._home, self._velocity = self.observation[HAND], np.zeros(3)

    @property
    def model(self) -> Any:
        """MuJoCo's model. Changes to positions, colours, friction, lights and actuators hold for
        this world alone; make any other through the task's `edit`."""
        return self._load().model

    @property
    def data(self) -> Any:
        """MuJoCo's data for this world, until another world is used."""
        return self._load().data

    def step(self, action: ArrayLike) -> None:
        """See `World.step`."""
        shared = self._load()
        env, model, data = shared.env, shared.model, shared.data
        move = np.minimum(np.maximum(action, -1.0), 1.0)
        target = data.mocap_pos[0]
        target += move[:3] * env.action_scale
        np.minimum(np.maximum(target, env.mocap_low), env.mocap_high, out=target)
        data.ctrl[:2] = move[3], -move[3]
        mujoco.mj_step(model, data, env.frame_skip)
        mujoco.mj_kinematics(model, data)
        self.steps += 1
        self._velocity = self._hand - self.observation[HAND]
        self.observation = seen = self._observe()
        contacts = data.contact.geom.tolist()
        self._path.append(seen[HAND])
        self.holding = self._both_pads_touch(contacts)
        self.collided = self.collided or self._arm_hits(contacts, data)
        tip = seen[OBJECT] if self._tip is None else self._tip
        remaining = _length(tip - seen[GOAL])
        reach = _length(seen[OBJECT] - seen[HAND])
        self._moments.append(Moment(self.holding, seen[GRIPPER], seen[OBJECT][2], reach, remaining))
        if not self.succeeded and remaining <= self._finish:
            native = native_observation(seen)
            self.succeeded = self.ended = bool(env.evaluate_state(native, move)[1]["success"])

    def move_object(self, offset: ArrayLike) -> None:
        """Shift the object at once by (x, y, z) metres."""
        shared = self._load()
        joint = shared.model.joint(shared.object_joint)
        if joint.type[0] != mujoco.mjtJoint.mjJNT_FREE:
            raise UsageError("This task's object is fixed in place.", "Use one such as pick-place.")
        shared.data.qpos[joint.qposadr[0] : joint.qposadr[0] + 3] += offset
        mujoco.mj_kinematics(shared.model, shared.data)
        self.observation = self._observe()

    def withdrawal(self) -> Iterator[Floats]:
        """Take what is held back to where it was picked up, let go, rise, and go home."""
        if (since := self._held_since()) is not None:
            yield from self._retrace(self._path[since:], 1.0)
        yield from self._go_home()
        self._moments, self._path, self._began = [], [], 0

    def back(self, steps: int) -> Iterator[Floats]:
        """See `World`. What it picked up on that stretch, it puts down where it was."""
        kept, since = max(len(self._path) - steps, 1), self._held_since()
        path = self._path[kept - 1 :]
        if since is not None and since >= kept:
            yield from self._retrace(path[since - kept + 1 :], 1.0)
            path, since = path[: since - kept + 2], None
        if since is None:
            for _ in range(_WITHDRAWAL_STEPS):
                if self.observation[GRIPPER] >= 0.9:
                    break
                yield np.array([0, 0, 0, -1.0])
        yield from self._retrace(path, -1.0 if since is None else 1.0)
        del self._moments[kept:], self._path[kept:]
        self._began = kept

    def render(self, width: int = 128, height: int = 128, camera: str = "corner4") -> Picture:
        """See `World.render`. `gripperPOV` and `behindGripper` are cameras on the wrist."""
        shared = self._load()
        if (height, width) not in shared.painters:
            shared.painters[height, width] = Painter(shared.model, height, width)
        shared.mark_goal()
        picture: Picture = shared.painters[height, width].draw(shared.data, camera)
        return picture

    def picture(self, camera: str, height: int, width: int) -> Picture:
        """What one of `Spaces.cameras` sees."""
        return self.render(width, height, _CAMERAS[camera])

    def label(self) -> Label:
        """See `World.label`."""
        return true_label(
            self._moments[self._began :], succeeded=self.succeeded, rate_hz=SPACES.rate_hz
        )

    def _held_since(self) -> int | None:
        held = [step for step, moment in enumerate(self._moments) if moment.holding]
        return held[0] if held and held[-1] >= len(self._moments) - _FLICKER_STEPS else None

    def _retrace(self, path: Sequence[Floats], grip: float) -> Iterator[Floats]:
        """Back along the hand's own path, which is known to be free, skipping any loops."""
        for _ in range(_WITHDRAWAL_STEPS):
            ways = np.subtract(path, self.observation[HAND])
            distances = np.linalg.norm(ways, axis=1)
            if self._arrived(ways[0]):
                return
            aim = np.argmax(distances <= max(_LOOK_BACK_M, distances.min()))
            yield self._along(ways[aim], grip)

    def _go_home(self) -> Iterator[Floats]:
        for _ in range(_WITHDRAWAL_STEPS):
            way = self._home - self.observation[HAND]
            if self.observation[GRIPPER] < 0.9:
                way = np.zeros(3)
            elif self._arrived(way):
                return
            elif way[2] > 0.08:
                way[:2] = 0
            yield self._along(way, -1.0)

    def _along(self, way: Floats, grip: float) -> Floats:
        """The hand lags its target, and unless it brakes it overshoots by over a centimetre."""
        return np.append(np.clip(_GAIN * (way - _LAG_STEPS * self._velocity), -1, 1), grip)

    def _arrived(self, way: Floats) -> bool:
        return _length(way) < _ARRIVED_M and _length(self._velocity) < _STILL_M

    def _load(self) -> Physics:
        shared = self._physics
        if shared.owner is not self:
            if shared.owner is not None:
                shared.owner._saved = shared.snapshot()
            if self._saved is not None:
                shared.restore(self._saved)
            shared.owner = self
        return shared

    def _observe(self) -> Floats:
        env = self._physics.env
        thing, goal = env._get_pos_objects()[:3], env._target_pos
        opening = min(_length(self._claws[0] - self._claws[1]) / 0.1, 1.0)
        return np.concatenate(
            (self._hand, (opening,), thing, self._turn, goal, thing - self._hand, goal - thing)
        )

    def _arm_hits(self, pairs: list[list[int]], data: Any) -> bool:
        of_arm, of_object = self._of_arm, self._of_object
        return any(
            data.contact.dist[at] < -_BRUSH_M
            for at, (a, b) in enumerate(pairs)
            if of_arm[a] != of_arm[b] and not (of_object[a] or of_object[b])
        )

    def _both_pads_touch(self, pairs: list[list[int]]) -> bool:
        of_object = self._of_object
        touching = {b if of_object[a] else a for a, b in pairs if of_object[a] or of_object[b]}
        return touching.issuperset(self._pads)


def native_observation(observation: Floats) -> Floats:
    """An observation in Meta-World's layout, as far as its experts and tests of success read it."""
    native = np.zeros(39)
    native[: TURN.stop] = observation[: TURN.stop]
    native[-3:] = observation[GOAL]
    return native


def _length(vector: Floats) -> float:
    return math.sqrt(vector @ vector)


def true_label(moments: Sequence[Moment], *, succeeded: bool, rate_hz: float) -> Label:
    """The outcome, with the first of these that applies to a failure:

    - `drop` or `grasp_slip`: the object was held, in the air or not, and lost for good;
    - `grasp_slip`: the fingers shut beside the object, and never held it;
    - `timeout`: its onset is the last centimetre of progress.
    """
    label = partial(Label, author="metaworld", source=LabelSource.SIMULATOR)
    if not moments:
        return label(outcome=Outcome.INCOMPLETE)
    holding, opening, height, reach, remaining = np.array(moments).T
    grips = [(start, stop) for start, stop in runs(holding > 0) if stop - start >= _FIRM_STEPS]
    losses = [stop for _, stop in grips if _let_go(holding[stop : stop + _LOST_STEPS])]

    def lost(step: int) -> dict[str, object]:
        mode = "drop" if height[step - 1] > height.min() + _LIFTED_M else "grasp_slip"
        return {"mode": mode, "cause": Cause.GRASP, "onset_s": step / rate_hz}

    if succeeded:
        regained = [step for step in losses if step < grips[-1][0]]
        slip = {**lost(regained[0]), "recovered": True} if regained else {}
        return label(outcome=Outcome.SUCCESS).model_copy(update=slip)
    failure = label(outcome=Outcome.FAILURE)
    if losses and losses[-1] == grips[-1][1]:
        return failure.model_copy(update=lost(losses[-1]))
    empty = np.flatnonzero((opening < _SHUT) & (reach < _NEAR_M))
    if not grips and empty.size:
        missed = {"mode": "grasp_slip", "cause": Cause.GRASP, "onset_s": int(empty[0]) / rate_hz}
        return failure.model_copy(update=missed)
    distance = reach + remaining
    stalled = int(np.argmax(distance <= distance.min() + _PROGRESS_M)) / rate_hz
    return label(outcome=Outcome.FAILURE, mode="timeout", cause=Cause.PLANNING, onset_s=stalled)


def _let_go(holding: np.ndarray) -> bool:
    return len(holding) == _LOST_STEPS and not holding.any()
