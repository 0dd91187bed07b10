"""An episode's streams as LeRobot features: their names, types and declarations."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recoup.formats.encode import Clip
from recoup.formats.lerobot.layout import NUMBERING
from recoup.formats.writing import arm_and_grippers, joined, with_streams
from recoup.model.episode import Episode
from recoup.model.errors import ReleaseError
from recoup.model.stream import Camera, Signal, Stream
from recoup.model.vocabulary import Role

Features = dict[str, dict[str, Any]]

_MAIN = {"action": Role.ACTION, "observation.state": Role.STATE}
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def as_features(episode: Episode) -> Episode:
    """The episode under the names that LeRobot's policies look for."""
    streams: list[tuple[str, Stream]] = []
    rest = dict(episode.streams)
    for name, role in _MAIN.items():
        if name not in rest and (parts := arm_and_grippers(episode, role)):
            main = joined(parts)
            streams.append((name, dataclasses.replace(main, values=main.values.astype(np.float32))))
            rest = {key: stream for key, stream in rest.items() if stream not in parts}
    streams += [(_feature_name(name, stream), stream) for name, stream in rest.items()]
    return with_streams(episode, streams)


def declare(signal: Signal) -> dict[str, Any]:
    """A signal's entry under `features`."""
    names = list(signal.names) or None
    return {"dtype": signal.values.dtype.name, "shape": [signal.width], "names": names}


def conform(episode: Episode, features: Features) -> Episode:
    """The episode with the first episode's types, or an error if its streams differ."""
    remedy = "Rename or drop streams in the recipe until all episodes agree."
    if differing := sorted(episode.streams.keys() ^ (features.keys() - set(NUMBERING))):
        raise ReleaseError(
            f"Episode {episode.source.key} and the first episode do not both have "
            f"'{differing[0]}'.",
            remedy,
        )
    streams = dict(episode.streams)
    for name, stream in episode.streams.items():
        feature = features[name]
        if isinstance(stream, Camera) and feature["dtype"] in ("video", "image"):
            continue
        if not isinstance(stream, Signal) or not _fits(stream, feature):
            raise ReleaseError(
                f"In episode {episode.source.key}, '{name}' has other columns or another type "
                "than in the first episode.",
                remedy,
            )
        values = stream.values.astype(feature["dtype"], copy=False)
        streams[name] = dataclasses.replace(stream, values=values)
    return dataclasses.replace(episode, streams=streams)


def numbers_column(values: NDArray[Any]) -> pa.Array:
    """(rows, columns) as Parquet holds it: a single column is a scalar."""
    flat = pa.array(values.ravel())
    return (
        flat if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    )


def images_column(images: list[bytes]) -> pa.Array:
    """Encoded pictures as Parquet holds them."""
    rows = [{"bytes": data, "path": f"frame-{i:06d}.png"} for i, data in enumerate(images)]
    return pa.array(rows, _IMAGE)


def video_info(clip: Clip, fps: float) -> dict[str, Any]:
    """A camera's `info` under `features`."""
    return {
        "video.height": clip.height,
        "video.width": clip.width,
        "video.codec": clip.codec,
        "video.pix_fmt": clip.pixel_format,
        "video.is_depth_map": False,
        "video.fps": fps,
        "video.channels": 3,
        "has_audio": False,
    }


def _fits(signal: Signal, feature: Mapping[str, Any]) -> bool:
    named_alike = not (signal.names and feature["names"]) or list(signal.names) == feature["names"]
    return (
        feature["shape"] == [signal.width]
        and named_alike
        and bool(np.can_cast(signal.values.dtype, feature["dtype"], "same_kind"))
    )


def _feature_name(name: str, stream: Stream) -> str:
    """A name that is safe as a folder, and that does not clash with the numbering columns."""
    name = re.sub(r'[/\\:*?"<>|\x00-\x1f]+', ".", name).strip(". ") or "unnamed"
    if isinstance(stream, Camera) and not name.startswith("observation."):
        return "observation.images." + re.sub(r"^(obs(ervations?)?\.)?(images\.)?", "", name)
    # LeRobot takes every name that begins with "action" for a policy's output.
    foreign_action = name.startswith("actions.")
    return f"source.{name}" if name in NUMBERING or foreign_action else name
