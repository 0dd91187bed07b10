"""Picture messages: finding the picture in one, and decoding raw and compressed images."""

import base64
import binascii
import struct
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from recoup.formats.bags.decoding import Fields
from recoup.formats.images import as_rgb, decode_image
from recoup.model.errors import FrameError
from recoup.model.limits import MAX_FRAME_PIXELS

DEPTH_RANGE_M = 5.0
"""Depth is shown as grey, by its square root, and is white from this far."""

_VIDEO_CODECS = {"h264": "264", "hevc": "265 hevc", "vp9": "vp9", "av1": "av1"}
_IMAGE_MAGIC = (b"\xff\xd8\xff", b"\x89PNG")
_PNG_16_BIT_GREY = b"\x10\x00"
_DEPTH_ENCODINGS = ("16uc1", "32fc1")
_PIXELS = {
    **dict.fromkeys(("mono8", "8uc1"), ("u1", 1)),
    **dict.fromkeys(("rgb8", "bgr8", "8uc3"), ("u1", 3)),
    **dict.fromkeys(("rgba8", "bgra8", "8uc4"), ("u1", 4)),
    **dict.fromkeys(("mono16", "16uc1"), ("u2", 1)),
    **dict.fromkeys(("rgb16", "bgr16"), ("u2", 3)),
    **dict.fromkeys(("rgba16", "bgra16"), ("u2", 4)),
    **dict.fromkeys(("yuv422", "uyvy", "yuv422_yuy2", "yuyv"), ("u1", 2)),
    **dict.fromkeys(("nv12", "nv21"), ("u1", 1)),
    "32fc1": ("f4", 1),
    **{
        f"bayer_{pattern}{bits}": (f"u{bits // 8}", 1)
        for pattern in ("rggb", "bggr", "gbrg", "grbg")
        for bits in (8, 16)
    },
}
_RECORD_AGAIN = "Check the camera's driver, and record the episode again."


class Shot(NamedTuple):
    """An undecoded picture. `kind` is `raw`, `image`, or the name of a video codec."""

    kind: str
    data: memoryview
    encoding: str = ""
    width: int = 0
    height: int = 0
    step: int = 0
    big_endian: bool = False

    @property
    def is_video(self) -> bool:
        """Whether it can only be decoded after the pictures before it."""
        return self.kind in _VIDEO_CODECS

    def is_depth(self, topic: str) -> bool:
        """Whether its values are distances."""
        if self.encoding.startswith(_DEPTH_ENCODINGS):
            return True
        deep = self.encoding.startswith("mono16") or self.data[24:26] == _PNG_16_BIT_GREY
        return deep and "depth" in topic.lower()


def shot(message: Fields) -> Shot | None:
    """The picture in a message, if it has one."""
    said = message.get("format") or message.get("encoding")
    encoding = said.lower() if isinstance(said, str) else ""
    if (data := _bytes(message.get("data"), listed=bool(encoding))) is None:
        return None
    for codec, words in _VIDEO_CODECS.items():
        if any(word in encoding for word in words.split()):
            return Shot(codec, data)
    width, height, step = (message.get(key, 0) for key in ("width", "height", "step"))
    sized = isinstance(width, int) and isinstance(height, int) and isinstance(step, int)
    raw = Shot("raw", data, encoding, width, height, step, bool(message.get("is_bigendian")))
    if sized and "encoding" in message and encoding in _PIXELS:
        return raw
    if bytes(data[:4]).startswith(_IMAGE_MAGIC) or any(
        word in encoding for word in ("jpeg", "jpg", "png", "webp", "tif", "bmp", "compressed")
    ):
        return Shot("image", data, encoding)
    return raw if sized and "encoding" in message and "width" in message else None


def decode_shot(picture: Shot, *, depth: bool) -> av.VideoFrame:
    """A raw or compressed image as a frame. With `depth`, distances become greys."""
    if picture.kind == "raw":
        return _raw(picture, depth=depth)
    data = bytes(picture.data)
    if "compresseddepth" not in picture.encoding and not depth:
        return decode_image(data)
    if "rvl" in picture.encoding:
        raise FrameError("RVL depth images are not supported.", "Record depth as PNG.")
    # compressedDepth puts twelve bytes before the PNG: a format, and two quantisation constants.
    prefixed = data[12:16] == b"\x89PNG"
    values = decode_image(data[12:] if prefixed else data).to_ndarray(format="gray16le")
    if prefixed and picture.encoding.startswith("32fc1"):
        scale, shift = struct.unpack_from("<ff", data, 4)
        with np.errstate(all="ignore"):
            return _depth_frame(np.where(values > 0, scale / (values - np.float32(shift)), 0))
    return _depth_frame(values / 1000)


def _bytes(data: Any, *, listed: bool) -> memoryview | None:
    if isinstance(data, bytes):
        return memoryview(data)
    if isinstance(data, np.ndarray):
        return data.data if data.dtype == np.uint8 else None
    try:
        if isinstance(data, str) and (listed or data.startswith(("/9j/", "iVBOR"))):
            return memoryview(base64.b64decode(data))
        return memoryview(bytes(data)) if listed and isinstance(data, list) else None
    except (binascii.Error, ValueError, TypeError):
        return None


def _raw(picture: Shot, *, depth: bool) -> av.VideoFrame:
    encoding, pixels = picture.encoding, _pixels(picture)
    if depth:
        return _depth_frame(pixels[..., 0] / (1 if pixels.dtype.kind == "f" else 1000))
    if encoding.startswith(("yuv", "yuyv", "uyvy", "nv")):
        return _yuv_frame(pixels, picture)
    if encoding.startswith("bayer"):
        pixels = _demosaic(pixels[..., 0], encoding[6:10])
    elif encoding.startswith(("bgr", "8uc3", "8uc4")):
        pixels = pixels[..., 2::-1]
    return av.VideoFrame.from_ndarray(as_rgb(pixels), format="rgb24")


def _pixels(picture: Shot) -> NDArray[Any]:
    """(rows, width, channels), without the padding at the end of each row."""
    width, height = picture.width, picture.height
    if picture.encoding not in _PIXELS:
        raise FrameError(
            f"The image encoding {picture.encoding[:30]!r} is not supported.",
            "Record it as rgb8, bgr8, mono8 or JPEG.",
        )
    if width * height > MAX_FRAME_PIXELS:
        raise FrameError(
            f"It is {width}×{height}; the limit is {MAX_FRAME_PIXELS:,} pixels.", "Scale it down."
        )
    code, channels = _PIXELS[picture.encoding]
    dtype = np.dtype(f"{'>' if picture.big_endian else '<'}{code}")
    rows = height * 3 // 2 if picture.encoding.startswith("nv") else height
    used = width * channels * dtype.itemsize
    step = picture.step if used <= picture.step <= len(picture.data) // max(rows, 1) else used
    if min(width, height) < 2 or len(picture.data) < rows * step:
        raise FrameError(
            f"It has {len(picture.data):,} bytes for {width}×{height} {picture.encoding} pixels.",
            _RECORD_AGAIN,
        )
    table = np.frombuffer(picture.data, np.uint8, rows * step).reshape(rows, step)
    values = np.ascontiguousarray(table[:, :used]).view(dtype).astype(code, copy=False)
    return values.reshape(rows, width, channels)


def _yuv_frame(pixels: NDArray[Any], picture: Shot) -> av.VideoFrame:
    if picture.width % 2 or picture.height % 2:
        raise FrameError(f"A {picture.encoding} image must have even sides.", _RECORD_AGAIN)
    if picture.encoding.startswith("nv"):
        planes = pixels[..., 0].copy()
        if picture.encoding == "nv21":
            chroma = planes[picture.height :].reshape(-1, 2)
            chroma[:] = chroma[:, ::-1].copy()
        return av.VideoFrame.from_ndarray(planes, format="nv12")
    luma_first = pixels[..., ::-1] if picture.encoding in ("yuv422", "uyvy") else pixels
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(luma_first), format="yuyv422")


def _demosaic(mosaic: NDArray[Any], pattern: str) -> NDArray[Any]:
    """Each 2×2 cell takes its own red, first green and blue."""
    height, width = mosaic.shape
    cells = [
        mosaic[site // 2 :: 2, site % 2 :: 2][: height // 2, : width // 2]
        for site in map(pattern.index, "rgb")
    ]
    full = np.stack(cells, axis=2).repeat(2, axis=0).repeat(2, axis=1)
    return np.pad(full, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")


def _depth_frame(metres: NDArray[Any]) -> av.VideoFrame:
    share = np.clip(np.nan_to_num(metres, posinf=0, neginf=0) / DEPTH_RANGE_M, 0, 1)
    return av.VideoFrame.from_ndarray(np.rint(255 * np.sqrt(share)).astype(np.uint8), format="gray")
