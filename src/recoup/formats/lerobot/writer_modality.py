"""The `meta/modality.json` that GR00T's loader needs: named slices, cameras and the task."""

import re
from itertools import groupby
from pathlib import Path
from typing import Any

from recoup.formats.base import Scope
from recoup.formats.lerobot.folder import Folder
from recoup.formats.lerobot.metadata import Info, read_info, slices_of
from recoup.model.episode import Episode
from recoup.model.stream import Signal


def modality(episode: Episode) -> dict[str, Any]:
    """The description of a dataset of such episodes, in its source's words where it had any."""
    root = Path(episode.source.path)
    from_lerobot = episode.source.format.startswith("lerobot")
    source = read_info(Folder(root, Scope(root))) if from_lerobot else Info({})
    described: dict[str, Any] = {
        part: _kept_slices(signal, source) or _slices(signal)
        for part, name in (("state", "observation.state"), ("action", "action"))
        if isinstance(signal := episode.streams.get(name), Signal)
    }
    described["video"] = {
        re.sub(r"^observation\.(images\.)?", "", camera.name): {"original_key": camera.name}
        for camera in episode.cameras
    }
    described["annotation"] = {
        key: {"original_key": "task_index"}
        for key in ("human.task_description", "human.action.task_description")
    }
    return described


def _kept_slices(signal: Signal, source: Info) -> dict[str, Any]:
    feature = source.features.get(signal.name)
    same = feature is not None and (feature.shape, feature.names) == ((signal.width,), signal.names)
    return slices_of(source.modality, signal.name) if same else {}


def _slices(signal: Signal) -> dict[str, Any]:
    def part(column: int) -> str:
        name = signal.column_name(column).lower()
        side = next((f"{side}_" for side in ("left", "right") if side in name), "")
        if column in (signal.grippers or ()) or "grip" in name:
            return f"{side}gripper"
        return f"{side or 'single_'}arm"

    slices: dict[str, Any] = {}
    for name, members in groupby(range(signal.width), part):
        columns = list(members)
        unique = f"{name}_{len(slices)}" if name in slices else name
        slices[unique] = {"start": columns[0], "end": columns[-1] + 1}
    return slices
