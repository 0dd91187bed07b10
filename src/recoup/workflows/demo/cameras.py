"""Pictures of the demo's arm: from above the table, and from its wrist."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from recoup.model.stream import Floats, Picture
from recoup.workflows.demo.arm import BASE, TRAY, Take, elbow_and_hand

WIDTH, HEIGHT = 128, 96

Canvas = NDArray[np.float32]
Colour = tuple[int, int, int]

_TABLE_PIXELS = 256
_CUBE: Colour = (205, 60, 50)
_FINGER: Colour = (40, 44, 52)


def film(take: Take, rng: np.random.Generator) -> dict[str, Picture]:
    """Each camera's pictures as (steps, height, width, 3)."""
    noise = rng.normal(0, 1.5, (2 * HEIGHT, WIDTH, 1)).astype(np.float32)
    films = {}
    for name, draw in (("top", _from_above), ("wrist", _from_wrist)):
        pictures = np.empty((len(take.state), HEIGHT, WIDTH, 3), np.uint8)
        for step, shift in enumerate(rng.integers(HEIGHT, size=len(pictures))):
            pictures[step] = draw(take.state[step], take.cube[step]) + noise[shift : shift + HEIGHT]
        films[name] = pictures
    return films


def _from_above(joints: Floats, cube: Floats) -> Canvas:
    canvas = _table()[: 2 * HEIGHT : 2, ::2].copy()
    elbow, hand = elbow_and_hand(joints)
    heading = np.radians(joints[:3].sum())
    across = np.array([np.cos(heading), np.sin(heading)])
    along = np.array([across[1], -across[0]])
    _stroke(canvas, cube * WIDTH, cube * WIDTH, 4, _CUBE)
    for side in (-1, 1):
        finger = (hand + side * across * (0.018 + joints[4] / 1400)) * WIDTH
        _stroke(canvas, finger - 2 * along, finger + 6 * along, 1.6, _FINGER)
    _stroke(canvas, BASE * WIDTH, elbow * WIDTH, 6, (228, 230, 235))
    _stroke(canvas, elbow * WIDTH, hand * WIDTH, 4.5, (238, 150, 40))
    _stroke(canvas, elbow * WIDTH, elbow * WIDTH, 3, _FINGER)
    _stroke(canvas, hand * WIDTH, hand * WIDTH, 2.5 + joints[3] / 20, _FINGER)
    return canvas


def _from_wrist(joints: Floats, cube: Floats) -> Canvas:
    hand = elbow_and_hand(joints)[1]
    zoom = WIDTH / (0.26 + joints[3] / 400)
    xs = (hand[0] + (np.arange(WIDTH) - WIDTH / 2) / zoom) * _TABLE_PIXELS
    ys = (hand[1] + (np.arange(HEIGHT) - HEIGHT / 2) / zoom) * _TABLE_PIXELS
    canvas = _resampled(_resampled(_table(), ys).swapaxes(0, 1), xs).swapaxes(0, 1).copy()
    centre = np.array([WIDTH, HEIGHT]) / 2
    seen = centre + (cube - hand) * zoom
    _stroke(canvas, seen, seen, zoom / 32, _CUBE)
    for side in (-1, 1):
        tip = centre + np.array([side * (9 + joints[4] / 2.5), 0])
        _stroke(canvas, tip, tip + np.array([side * 10, HEIGHT / 2]), 5, _FINGER)
    return canvas


@cache
def _table() -> Canvas:
    """Scuffed wood and the tray."""
    rng = np.random.default_rng(0)
    fine = np.linspace(0, 1, _TABLE_PIXELS)
    rows = _resampled(rng.normal(size=(90, 12, 1)).astype(np.float32), fine * 89)
    grain = _resampled(rows.swapaxes(0, 1), fine * 11).swapaxes(0, 1)
    canvas = np.asarray([168, 138, 104] + 9 * grain, dtype=np.float32)
    for x, y in rng.uniform(0, _TABLE_PIXELS, (70, 2)):
        _stroke(canvas, np.array([x, y]), np.array([x + 5, y]), 1.3, (112, 86, 62))
    half = np.array([0.03, 0])
    for radius, colour in ((22, (36, 84, 140)), (18, (84, 140, 200))):
        _stroke(
            canvas, (TRAY - half) * _TABLE_PIXELS, (TRAY + half) * _TABLE_PIXELS, radius, colour
        )
    return canvas


def _resampled(canvas: Canvas, rows: Floats) -> Canvas:
    rows = rows.clip(0, len(canvas) - 1.001)
    first = rows.astype(int)
    part = (rows - first).astype(np.float32)[:, None, None]
    return np.asarray(canvas[first] * (1 - part) + canvas[first + 1] * part)


def _stroke(canvas: Canvas, start: Floats, end: Floats, radius: float, colour: Colour) -> None:
    """A thick line with round ends and soft edges, in pixels."""
    low = np.maximum(np.minimum(start, end) - radius - 1, 0).astype(int)
    high = np.maximum(np.maximum(start, end) + radius + 2, 0).astype(int)
    patch = canvas[low[1] : high[1], low[0] : high[0]]
    x = np.arange(patch.shape[1]) + low[0] - start[0]
    y = np.arange(patch.shape[0])[:, None] + low[1] - start[1]
    dx, dy = end - start
    share = ((x * dx + y * dy) / (dx * dx + dy * dy + 1e-9)).clip(0, 1)
    cover = (radius + 0.5 - np.hypot(x - share * dx, y - share * dy)).clip(0, 1)
    patch += cover[..., None].astype(np.float32) * (np.array(colour, np.float32) - patch)
