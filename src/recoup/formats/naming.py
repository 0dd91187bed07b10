"""What a stream's name says about it, for formats that carry nothing but names."""

import os
import re
import unicodedata

from recoup.model.vocabulary import Quantity, Role

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")

TASK_NAMES = (
    "task",
    "language_instruction",
    "natural_language_instruction",
    "instruction",
    "task_description",
    "language",
    "prompt",
)
COMMANDED = frozenset({"action", "actions", "act", "cmd", "command", "commands", "commanded"})
WANTED = frozenset({"target", "targets", "desired", "des", "setpoint", "goal", "ref", "reference"})
_POSITION = frozenset(
    {"pos", "position", "positions", "qpos", "q", "pose", "angle", "angles", "quat", "rot", "ori"}
    | {"orientation", "rotation", "width"}
)
_VELOCITY = frozenset(
    {"vel", "velocity", "velocities", "qvel", "qd", "dq", "qdot", "twist", "speed"}
)
_BODY = frozenset({"joint", "joints", "gripper", "eef", "ee", "tcp", "proprio", "state", "j"})
_SCENERY = frozenset({"object", "objects", "obj", "environment", "env", "keypoint", "keypoints"})
_ROLE_WORDS = (
    (Role.REWARD, frozenset({"reward", "rewards"})),
    (Role.LATENCY, frozenset({"latency"})),
    (Role.OTHER, _SCENERY),
    (Role.ACTION, COMMANDED | WANTED),
    (Role.FORCE, frozenset({"force", "forces", "wrench", "ft", "fx", "fy", "fz"})),
    (Role.EFFORT, frozenset({"effort", "efforts", "torque", "torques", "tau", "current"})),
    (Role.STATE, _POSITION | _VELOCITY | _BODY),
)
_CARRIED = frozenset({"wrist", "hand", "gripper", "eih", "ego"})


def words(name: str) -> list[str]:
    """The lower-case words and numbers of a name, whether it uses marks or camel case."""
    return [word.lower() for word in WORD.findall(unicodedata.normalize("NFKC", name))]


def natural_order(path: str | os.PathLike[str]) -> list[tuple[int, str]]:
    """A sort key that puts `bag_10` after `bag_9`."""
    parts = re.split(r"([0-9]{1,100})", os.fspath(path))
    return [(int(part), part) if i % 2 else (-1, part) for i, part in enumerate(parts)]


def number_in(name: str) -> int | None:
    """The episode number in a name such as `demo_12`. A name with several numbers has none."""
    found = re.findall(r"[0-9]+", name.rpartition("/")[2])
    return int(found[0]) if len(found) == 1 and len(found[0]) < 16 else None


def role_of(name: str, default: Role = Role.OTHER) -> Role:
    """The role that a numeric stream's name suggests."""
    said = set(words(name))
    if {"control", "mode"} <= said:
        return Role.CONTROL_MODE
    if "current" in said and said & (_POSITION | _VELOCITY | {"state"}):
        said.remove("current")
    return next((role for role, known in _ROLE_WORDS if said & known), default)


def quantity_of(name: str) -> Quantity:
    """Whether a name speaks of positions, velocities or changes per step."""
    said = set(words(name))
    if "delta" in said:
        return Quantity.DELTA
    if said & _VELOCITY:
        return Quantity.VELOCITY
    return Quantity.POSITION if said & _POSITION else Quantity.UNKNOWN


def viewpoint_of(name: str) -> str | None:
    """`moving` for a camera whose name puts it on the robot; otherwise unknown."""
    return "moving" if set(words(name)) & _CARRIED else None
