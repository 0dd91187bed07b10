"""How fast a robot moves, for those who compare its motion with something else."""

from dataclasses import dataclass

import numpy as np

from recoup.gates.rig.arrays import resample, running_sum, steps_of
from recoup.gates.rig.evidence.holds import HOLD_S, TRAVEL, holds
from recoup.gates.rig.evidence.spikes import HABIT_RATIO, JUMP_SIZE, calmed, jumps
from recoup.gates.rig.profile import Mask, Rig
from recoup.gates.rig.recording import Recording
from recoup.gates.rig.track import Track
from recoup.model.episode import Episode
from recoup.model.stream import Floats
from recoup.model.vocabulary import Role


@dataclass(frozen=True, eq=False)
class Speeds:
    """Motion in units of each column's usual range: one row per time, one column per joint.

    Row i of `velocities` is the step that ends at sample i. `trusted` is false where values were
    missing or frozen, and across gaps and jumps.
    """

    times_s: Floats
    positions: Floats
    velocities: Floats
    speed: Floats
    trusted: Mask
    columns: tuple[str, ...]
    grippers: Mask


def joint_speeds(episode: Episode, rig: Rig) -> Speeds | None:
    """The motion that the state shows, else the actions; unwrapped and without spikes."""
    recording = Recording(episode, rig)
    calm = recording.derive(calmed)
    states = [t for t in calm.values() if t.profile.role is Role.STATE]
    tracks = [t for t in states if not t.profile.rate.all()] or states or list(calm.values())
    if not tracks:
        return None
    first = max(tracks, key=lambda track: int((track.profile.joint & track.profile.moving).sum()))
    times = first.times_s
    trusted = np.concatenate([[True], ~first.broken])
    faults = recording.derive(holds, HOLD_S, TRAVEL) + recording.derive(
        jumps, JUMP_SIZE, HABIT_RATIO
    )
    for fault in faults:
        if fault.stream in {track.name for track in tracks}:
            trusted[(times >= fault.start_s) & (times <= fault.end_s + first.period_s / 2)] = False
    kept = [_places(track) for track in tracks]
    positions = np.concatenate(
        [resample(_path(t)[own], t.times_s, times) for t, own in zip(tracks, kept, strict=True)]
    )
    velocities = np.zeros_like(positions)
    velocities[:, 1:] = steps_of(positions) / np.maximum(steps_of(times), first.period_s / 2)
    return Speeds(
        times_s=times,
        positions=positions.T,
        velocities=velocities.T,
        speed=np.sqrt((velocities**2).sum(axis=0)),
        trusted=trusted,
        columns=tuple(
            t.profile.names[c]
            for t, own in zip(tracks, kept, strict=True)
            for c in np.flatnonzero(own)
        ),
        grippers=np.concatenate(
            [t.profile.gripper[own] for t, own in zip(tracks, kept, strict=True)]
        ),
    )


def _places(track: Track) -> Mask:
    """A state's velocities only repeat what its positions say."""
    rate = track.profile.rate
    return ~rate if track.profile.role is Role.STATE and not rate.all() else np.ones_like(rate)


def _path(track: Track) -> Floats:
    profile = track.profile
    path = track.values / profile.scale[:, None]
    path[profile.rate] = running_sum(path[profile.rate, :-1] * steps_of(track.times_s))
    return path
