"""Spikes, which leave the path and return within three samples, and jumps, which do not return."""

from collections.abc import Iterator

import numpy as np

from recoup.gates.rig.arrays import median_of_five, quantile, steps_of
from recoup.gates.rig.evidence.swings import USUAL, bursts, steadied
from recoup.gates.rig.recording import Event, Recording
from recoup.gates.rig.track import Track
from recoup.model.stream import Floats

SPIKE_SIZE, JUMP_SIZE, HABIT_RATIO = 0.03, 0.08, 2.5
SPIKE, JUMP = "spike", "jump"

_WIDEST = 3
_NEIGHBOURS = 12
_PROMINENCE = 4.0
_MOST_PER_COLUMN = 200


def surprises(steps: Floats) -> Floats:
    """How far each step departs from those around it. A sample held over is no surprise."""
    return np.asarray((steps - median_of_five(steps)) * (steps != 0))


def excursions(surprise: Floats) -> Floats:
    """For each step, how much of its surprise one of the next three steps takes back."""
    back = np.zeros_like(surprise)
    against = -np.sign(surprise)
    for width in range(1, _WIDEST + 1):
        taken = surprise[:, width:] * against[:, :-width]
        np.maximum(back[:, :-width], taken, out=back[:, :-width])
    return np.minimum(np.abs(surprise), back)


def spikes(recording: Recording, size: float, ratio: float) -> list[Event]:
    """One event per column and spike, sized in the column's own units."""
    if recording.exploring:
        return []
    found: list[Event] = []
    for track in recording.derive(steadied).values():
        profile = track.profile
        floor = np.maximum(size * profile.scale, 1.5 * profile.jitter)
        floor = np.where(profile.gripper, np.maximum(floor, size * profile.stride), floor)
        limit = np.maximum(floor, ratio * recording.rig.habit(SPIKE, track.name))
        for column in _rough_columns(track, limit):
            found += _spikes_in(track, column, float(limit[column]))
    shaking = recording.derive(bursts, USUAL)
    return [e for e in found if not any(_part_of(e, burst) for burst in shaking)]


def calmed(recording: Recording) -> dict[str, Track]:
    """The action and state tracks without their bursts and spikes."""
    found = recording.derive(spikes, SPIKE_SIZE, HABIT_RATIO)
    tracks = dict(recording.derive(steadied))
    for name in {event.stream for event in found}:
        own = [(e.columns[0], e.start_s, e.end_s) for e in found if e.stream == name]
        tracks[name] = tracks[name].bridged(own)
    return tracks


def jumps(recording: Recording, size: float, ratio: float) -> list[Event]:
    """One event per joint and jump, from the sample before it to the end of the one after."""
    found = []
    for track in recording.derive(calmed).values():
        profile = track.profile
        limit = np.maximum(size * profile.stride, 2 * profile.jitter)
        limit = np.maximum(limit, 1.2 * ratio * recording.rig.habit(JUMP, track.name))
        for column in np.flatnonzero(profile.joint & (track.largest > limit)).tolist():
            surprise = np.minimum(np.abs(surprises(track.steps[column])), track.sizes[column])
            for step in np.flatnonzero(surprise > limit[column])[:_MOST_PER_COLUMN].tolist():
                if surprise[step] > _PROMINENCE * _background(surprise, step, step + 1):
                    sizes = float(track.steps[column, step]), float(limit[column])
                    span = track.interval(step, step + 2)
                    found.append(Event(track.name, (column,), *span, *sizes, JUMP))
    return found


def _rough_columns(track: Track, limit: Floats) -> list[int]:
    if len(track) < 6 or not (suspects := np.flatnonzero(track.largest > 0.5 * limit)).size:
        return []
    steps = track.steps[suspects]
    rough = np.abs(steps_of(steps)).max(axis=1) > 0.9 * limit[suspects]
    if not rough.any():
        return []
    suspects = suspects[rough]
    spiked = excursions(surprises(steps[rough])).max(axis=1) > limit[suspects]
    return list(suspects[spiked].tolist())


def _spikes_in(track: Track, column: int, limit: float) -> Iterator[Event]:
    profile = track.profile
    surprise = surprises(track.steps[column : column + 1])
    taken_back, sizes = excursions(surprise)[0], np.abs(surprise[0])
    done = -1
    for step in np.flatnonzero(taken_back > limit)[:_MOST_PER_COLUMN].tolist():
        if step <= done:
            continue
        height = float(taken_back[step : step + _WIDEST].max())
        around = max(step - _WIDEST + 1, 0)
        large = around + np.flatnonzero(sizes[around : step + _WIDEST + 2] > 0.3 * height)
        first, last = min(step, int(large[0])), int(large[-1])
        inside = track.values[column, first + 1 : last + 1]
        if profile.discrete[column] and _are_settings(track, column, inside):
            continue
        if last > first and height > _PROMINENCE * _background(sizes, first, last + 1):
            done = last
            size = np.abs(inside - track.values[column, [first, last + 1]].mean()).max()
            span = track.interval(first + 1, last + 1)
            yield Event(track.name, (column,), *span, max(float(size), height), limit, SPIKE)


def _background(sizes: Floats, start: int, stop: int) -> float:
    """How rough the signal is on either side of some steps."""
    sides = sizes[max(start - _NEIGHBOURS, 0) : start], sizes[stop : stop + _NEIGHBOURS]
    around = np.concatenate(sides)
    return float(quantile(around, 0.8)) if around.size else 0.0


def _are_settings(track: Track, column: int, values: Floats) -> bool:
    """Whether a switch merely took its usual values for a moment."""
    own = track.values[column]
    usual = np.array([track.profile.low[column], track.profile.high[column]])
    return all((own == v).sum() > _WIDEST or np.isclose(usual, v).any() for v in np.unique(values))


def _part_of(spike: Event, burst: Event) -> bool:
    same = spike.stream != burst.stream or spike.columns == burst.columns
    return same and spike.touches(burst, 0.3)
