"""The statistics that a dataset stores, as its own loader would use them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from recoup.formats.lerobot import layout
from recoup.formats.lerobot.folder import Folder, whole
from recoup.formats.lerobot.metadata import Listing
from recoup.model.stream import Floats

Statistics = dict[str, dict[str, Floats]]

_POOLED = ("min", "max", "mean", "std")


def read_statistics(folder: Folder, version: str, listings: Mapping[int, Listing]) -> Statistics:
    """Each stream's statistics. v2.1 stores them per episode, so they are pooled."""
    stored = _parsed(folder.json(layout.STATISTICS))
    if version == "v2.1":
        stored = _pooled(folder, listings) or stored
    return {
        name: {key: values for key, values in summary.items() if key != "count"}
        for name, summary in stored.items()
    }


def _parsed(data: Any) -> Statistics:
    found: Statistics = {}
    for name, summary in data.items() if isinstance(data, dict) else ():
        if name not in layout.NUMBERING and isinstance(summary, dict):
            arrays = {key: _numbers(values) for key, values in summary.items()}
            found[name] = {key: array for key, array in arrays.items() if array.size}
    return found


def _numbers(values: Any) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        return np.empty(0)


def _pooled(folder: Folder, listings: Mapping[int, Listing]) -> Statistics:
    parts: dict[str, list[tuple[int, list[Any]]]] = defaultdict(list)
    for line in folder.lines(layout.EPISODE_STATISTICS_V2):
        length = whole(listings.get(whole(line.get("episode_index")) or 0, {}).get("length"))
        summaries = line.get("stats")
        for name, summary in summaries.items() if isinstance(summaries, dict) else ():
            if name not in layout.NUMBERING and isinstance(summary, dict):
                count = whole(summary.get("count")) or length or 1
                parts[name].append((count, [summary.get(key) for key in _POOLED]))
    pooled = {}
    for name, episodes in parts.items():
        counts, rows = zip(*episodes, strict=True)
        if (values := _numbers(rows)).size:
            low, high, mean, std = values.reshape(len(rows), len(_POOLED), -1).transpose(1, 0, 2)
            weights = np.array(counts, dtype=np.float64)
            with np.errstate(all="ignore"):
                centre = np.average(mean, axis=0, weights=weights)
                spread = np.average(std**2 + (mean - centre) ** 2, axis=0, weights=weights) ** 0.5
            pooled[name] = {"min": low.min(0), "max": high.max(0), "mean": centre, "std": spread}
    return pooled
