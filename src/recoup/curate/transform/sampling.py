"""A signal's values at the rows of a timeline."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recoup.curate.transform.timeline import SAME_RATE, Timeline, Track
from recoup.model.stream import Floats, Signal
from recoup.model.vocabulary import Quantity, Role

_CLOSING = ("done", "dones", "success", "is_success", "is_last", "is_terminal", "truncated")


def sample(timeline: Timeline, name: str, rows: slice, method: str) -> NDArray[Any]:
    """The values of stream `name` for these rows, in its own dtype."""
    track = timeline.tracks[name]
    signal = track.stream
    assert isinstance(signal, Signal)
    picked: NDArray[Any] = signal.values[track.positions[timeline.places[name][rows]]]
    if timeline.in_step or not track.steady or not len(picked):
        return picked
    times_s = timeline.times_s[rows]
    values = signal.values[track.positions]
    if signal.role is Role.REWARD:
        return _rewards(track, values, timeline)[rows]
    if values.dtype.kind == "b":
        return np.asarray(_flags(track, values, timeline)[rows] | picked)
    if values.dtype.kind != "f":
        return picked
    other_rate = abs(track.period_s * timeline.rate_hz - 1) > SAME_RATE / 10
    if signal.quantity is Quantity.DELTA and other_rate:
        made = _summed(track, values, times_s, 1 / timeline.rate_hz)
    elif method == "linear":
        made = _interpolated(track, values, times_s, picked)
        made[timeline.bridged(rows)] = picked[timeline.bridged(rows)]
    else:
        return picked
    # A gripper command is open or shut, and a blend of the two is neither.
    switches = [*(signal.grippers or ()), *np.flatnonzero(np.isin(values, (-1, 0, 1)).all(axis=0))]
    made[:, switches] = picked[:, switches]
    return made.astype(values.dtype)


def with_end_flags(signal: Signal, values: NDArray[Any], *, ends: bool) -> NDArray[Any]:
    """The sampled values, with the flags that opened and closed the recording at their own ends.

    Otherwise trimming would turn a success into an episode that is never done or rewarded.
    """
    word = re.split(r"[./]", signal.name)[-1]
    if word == "is_first":
        values[0] = signal.values[0]
    elif ends and (word in _CLOSING or signal.role is Role.REWARD) and not values.any():
        values[-1] = signal.values[-1]
    return values


def _nearest_rows(track: Track, timeline: Timeline) -> NDArray[np.intp]:
    offsets = np.rint((track.times_s - timeline.times_s[0]) * timeline.rate_hz)
    return np.asarray(offsets.clip(0, len(timeline.times_s) - 1), dtype=np.intp)


def _rewards(track: Track, values: NDArray[Any], timeline: Timeline) -> NDArray[Any]:
    """Each reward is paid once, at its nearest row, so that an episode's return is unchanged."""
    paid = np.zeros((len(timeline.times_s), values.shape[1]), dtype=values.dtype)
    np.add.at(paid, _nearest_rows(track, timeline), values)
    return paid


def _flags(track: Track, values: NDArray[Any], timeline: Timeline) -> NDArray[Any]:
    """A flag that is up for one sample, such as `done`, must not fall between two rows."""
    raised = np.zeros((len(timeline.times_s), values.shape[1]), dtype=bool)
    np.logical_or.at(raised, _nearest_rows(track, timeline), values)
    return raised


def _summed(track: Track, values: NDArray[Any], times_s: Floats, step_s: float) -> Floats:
    """Changes per step add up over the new step, so that the path keeps its length."""
    edges_s = np.append(track.times_s, track.times_s[-1] + track.period_s)
    totals = np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0, dtype=np.float64)])
    bounds_s = np.append(times_s, times_s[-1] + step_s)
    at_bounds = np.column_stack([np.interp(bounds_s, edges_s, total) for total in totals.T])
    return np.asarray(np.diff(at_bounds, axis=0), dtype=np.float64)


def _interpolated(
    track: Track, values: NDArray[Any], times_s: Floats, nearest: NDArray[Any]
) -> Floats:
    """Straight lines between samples, except across a jump such as an angle's wrap."""
    before = track.previous(times_s)
    after = np.minimum(before + 1, len(values) - 1)
    span_s = track.times_s[after] - track.times_s[before]
    share = ((times_s - track.times_s[before]) / np.where(span_s > 0, span_s, np.inf)).clip(0, 1)
    step = values[after].astype(np.float64) - values[before]
    smooth = np.abs(step) <= (np.fmax.reduce(values) - np.fmin.reduce(values)) / 2
    return np.where(smooth, values[before] + share[:, None] * step, nearest)
