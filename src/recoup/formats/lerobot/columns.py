"""What a column is, judging by its name, and its values as numbers or text."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recoup.formats.lerobot.metadata import Feature
from recoup.model.vocabulary import Quantity, Role

_SUCCESS = re.compile(r"(.*\.)?(is_)?(episode_|task_)?(is_)?success(ful)?")
_INTERVENTION = re.compile(r"(.*\.)?(is_)?(human_)?(intervention|intervened|takeover)(_flag)?")
_TIME = re.compile(r"(.*[._])?(timestamps?|stamp|time|clock)([._].*)?")
_ROLES = (
    (r"(.*[._])?rewards?", Role.REWARD),
    (r".*(done|terminated|truncated|is_(first|last|terminal)|is_pad|mask|valid)", Role.OTHER),
    (r".*control_mode", Role.CONTROL_MODE),
    (r".*latency(_ms)?", Role.LATENCY),
    (r"actions?([./].*)?|.*\.actions?", Role.ACTION),
    (r"(?!.*(next|target|desired|command)).*(effort|torque|current)s?", Role.EFFORT),
    (r"(?!.*(next|target|desired|command)).*(force|wrench).*", Role.FORCE),
    (r"(obs(ervations?)?[./])?(robot_)?states?([./].*)?", Role.STATE),
    (r"(obs(ervations?)?[./])?(qpos|qvel|velocity|proprio|agent_pos)", Role.STATE),
    (r"(obs(ervations?)?[./])?(joints?|gripper|cartesian|eef?|tcp)_(pos|vel|state).*", Role.STATE),
)
_QUANTITIES = (
    (r"(^|[._])(q?vel|velocit(y|ies))($|[._\d])", Quantity.VELOCITY),
    (r"(^|[._])delta($|[._])", Quantity.DELTA),
    (r"\.pos$|(^|[._])(qpos|joint_positions?)($|[._])", Quantity.POSITION),
)
_MAIN = ("action", "actions", "observation.state", "state")


def is_success(name: str) -> bool:
    """Whether a column or field of this name says that the task succeeded."""
    return bool(_SUCCESS.fullmatch(name.lower()))


def is_intervention(name: str) -> bool:
    """Whether a column of this name says that a person had taken over."""
    return bool(_INTERVENTION.fullmatch(name.lower()))


def is_time(name: str) -> bool:
    """Whether a column of this name holds times."""
    return bool(_TIME.fullmatch(name.lower()))


def is_pictures(name: str, kind: pa.DataType, feature: Feature | None) -> bool:
    """Whether a column holds encoded pictures or arrays of pixels."""
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0) and (
            not feature or feature.dtype != "audio"
        )
    if feature and feature.dtype == "image":
        return not pa.types.is_string(kind)
    shaped = bool(feature and feature.shape and len(feature.shape) == 3)
    return (shaped or pa.types.is_binary(kind)) and bool(re.search("image|rgb|pixels", name))


@lru_cache(maxsize=1024)
def role_of(name: str) -> Role:
    """A numeric column's role. What describes the outcome is never an action or a state."""
    lowered = name.lower()
    if is_success(name) or is_intervention(name) or is_time(name):
        return Role.OTHER
    if re.fullmatch(r"(?!action).*force.?torque", lowered):
        return Role.FORCE
    return next((role for pattern, role in _ROLES if re.fullmatch(pattern, lowered)), Role.OTHER)


@lru_cache(maxsize=1024)
def quantity_of(name: str, columns: tuple[str, ...]) -> Quantity:
    """What a stream's name says that its numbers are, or else all its arm's column names."""
    arm = [column.lower() for column in columns if "grip" not in column.lower()]
    for names in ([name.lower()], arm):
        for pattern, quantity in _QUANTITIES:
            if names and all(re.search(pattern, each) for each in names):
                return quantity
    return Quantity.UNKNOWN


def main_first(names: Sequence[str]) -> list[str]:
    """Columns in an order that puts the arm's own action and state before others of their role."""

    def rank(name: str) -> tuple[bool, ...]:
        if role_of(name) not in (Role.ACTION, Role.STATE):
            return (True,) * 5
        minor = bool(re.search("grip|hand|effector.pos|head|waist|base", name))
        return name not in _MAIN, minor, "vel" in name, "joint" not in name, False

    return sorted(names, key=rank)


def as_numbers(column: pa.ChunkedArray) -> tuple[NDArray[Any], int] | None:
    """A column as (rows, width) with NaN for nulls, and how many rows had another width.

    Rows of another width are padded or cut to the commonest. None if it is not numbers.
    """
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    rows = len(array)
    if (plain := _plain_numbers(array)) is not None:
        return plain, 0
    edges = np.arange(rows + 1)
    while True:
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_dictionary(kind):
            array = array.dictionary_decode()
        elif pa.types.is_fixed_size_list(kind) and not array.null_count:
            edges, array = edges * kind.list_size, array.flatten()
        elif hasattr(array, "flatten") and hasattr(kind, "value_type"):
            lengths = pc.list_value_length(array).fill_null(0).to_numpy()
            edges, array = np.concatenate([[0], lengths.cumsum()])[edges], array.flatten()
        else:
            break
    if pa.types.is_temporal(kind) and kind.bit_width == 64:
        array = array.cast(pa.int64())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
        return None
    if array.null_count and not pa.types.is_floating(kind):
        array = array.cast(pa.float64(), safe=False)
    return _rectangle(array.to_numpy(zero_copy_only=False), edges)


def as_texts(column: pa.ChunkedArray) -> list[str] | None:
    """A column of text, with "" for nulls. None if it is not text."""
    kind = getattr(column.type, "value_type", column.type)
    if not (pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        return None
    cells = (next(iter(c), "") if isinstance(c, list) else c for c in column.to_pylist())
    return [(cell or "").strip() for cell in cells]


def width_of(cell: Any) -> int:
    """How many numbers one row's value holds."""
    return sum(map(width_of, cell)) if isinstance(cell, list) else int(cell is not None)


def declared_width(feature: Feature) -> int | None:
    """How many numbers a row should hold."""
    return math.prod(feature.shape) if feature.shape else None


def _plain_numbers(array: pa.Array) -> NDArray[Any] | None:
    """The usual column, many times sooner: one number a row, or as many in each, and no nulls."""
    flat = array
    if isinstance(array, pa.ListArray | pa.FixedSizeListArray) and not array.null_count:
        flat = array.flatten()
    if (
        isinstance(flat, pa.IntegerArray | pa.FloatingPointArray)
        and len(flat)
        and not flat.null_count
    ):
        if isinstance(array, pa.ListArray):
            edges = array.offsets.to_numpy()
            if (edges[1:] - edges[:-1] != edges[1] - edges[0]).any():
                return None
        return np.asarray(flat.to_numpy()).reshape(len(array), -1)
    return None


def _rectangle(flat: NDArray[Any], edges: NDArray[Any]) -> tuple[NDArray[Any], int]:
    widths = edges[1:] - edges[:-1]
    if (widths == widths[0]).all():
        return flat.reshape(len(widths), widths[0]), 0
    width = int(np.bincount(widths[widths > 0]).argmax())
    values = np.full((len(widths), width), np.nan, np.result_type(flat.dtype, np.float32))
    present = np.arange(width) < widths[:, None]
    values[present] = flat[(edges[:-1, None] + np.arange(width))[present]]
    return values, int(((widths != width) & (widths > 0)).sum())
