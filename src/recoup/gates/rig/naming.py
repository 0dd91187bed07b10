"""What the names of streams, columns and units say."""

import math
import re

from recoup.model.vocabulary import Quantity

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_GRIPPER = re.compile(r"grip|finger|thumb|pinky|jaw|claw|suction|knuckle|grasp")
_DIGITS = frozenset({"index", "middle", "ring", "little"})
_POSE = frozenset(
    {"x", "y", "z", "w", "qx", "qy", "qz", "qw", "rx", "ry", "rz", "roll", "pitch", "yaw"}
    | {"pose", "quat", "rot", "euler", "orientation", "wrist", "xyz"}
)
_VELOCITY = frozenset(
    {"vel", "velocity", "velocities", "qvel", "twist", "speed", "vx", "vy", "vz", "wx", "wy", "wz"}
)
_LIMBS = frozenset({"wrist", "forearm", "elbow", "shoulder", "waist"})
_DELTA = frozenset({"delta", "deltas", "dx", "dy", "dz", "droll", "dpitch", "dyaw"})
_LOAD = frozenset({"effort", "torque", "force", "load", "tau", "acc", "accel", "acceleration"})
_FILLER = (
    frozenset({"pos", "position", "positions", "qpos", "target", "goal", "cmd", "command"})
    | {"commanded", "actual", "measured", "present", "desired", "action", "state", "obs"}
    | _VELOCITY - {"vx", "vy", "vz", "wx", "wy", "wz"}
    | {"delta"}
)
_SCENERY = frozenset({"object", "obj", "goal", "target", "cube", "block"})
_GENERIC = frozenset({"motor", "dim", "col", "column", "value", "a", "s"})

DEGREES_PER_RADIAN = 180 / math.pi


def words(name: str) -> list[str]:
    """The lower-case words and numbers of a name in any style."""
    return [word.lower() for word in _WORD.findall(name)]


def is_gripper(stream: str, column: str, width: int) -> bool:
    """Whether a column's name, or failing that its stream's, is that of a gripper or finger."""
    own, outer = set(words(column)), set(words(stream))
    if own & _POSE and not own & {"finger", "thumb"}:
        return False
    if _GRIPPER.search(column.lower()) or ("hand" in own and (own & _DIGITS or width > 7)):
        return True
    return bool(_GRIPPER.search(stream.lower()) or "hand" in outer) and (
        not outer & _POSE and (width <= 2 or "finger" in stream.lower())
    )


def is_scenery(column: str) -> bool:
    """Whether a column that nothing drives is named after a thing in the scene."""
    return bool(_SCENERY.intersection(words(column)))


def quantity_of(name: str) -> Quantity:
    """The quantity that a name states. Loads count as velocities: neither is a place."""
    own = set(words(name))
    if own & _LIMBS:
        own.discard("twist")  # A wrist's twist is a joint, and a tool's twist a velocity.
    if own & _DELTA:
        return Quantity.DELTA
    return Quantity.VELOCITY if own & (_VELOCITY | _LOAD) else Quantity.UNKNOWN


def joint_key(name: str) -> str | None:
    """What a joint's command and its reading have in common, or None for a mere position."""
    kept = [word for word in words(name) if word not in _FILLER]
    return None if all(word.isdigit() or word in _GENERIC for word in kept) else " ".join(kept)


def degrees_per(unit: str | None) -> float | None:
    """How many degrees one `unit` is, if it is an angle."""
    text = (unit or "").lower()
    return DEGREES_PER_RADIAN if text.startswith("rad") else 1.0 if text.startswith("deg") else None
