"""How models take in pictures and text: as a short row of numbers, from parts that never learn.

By default a picture is told by its colours: how much there is of each, and where. That places an
object two pixels wide, needs no download, and takes a few pictures to fit, but the things that
matter must differ in colour. A pretrained encoder asks no such thing, and is far slower.

With hundreds of episodes to learn from, a model can take in details too: how much of each colour
lies near each point of a grid. Only they tell a red peg from the red arm above it.
"""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from recoup.core.errors import ModelError
from recoup.core.observation import Observation
from recoup.core.settings import Settings
from recoup.core.stream import Picture
from recoup.learn.encoder import EncoderCard, encoder_of, open_encoder
from recoup.learn.fitting import Scaler
from recoup.media.images import resized

Array = NDArray[np.float32]

COLOURS = "colours"
WORD_SLOTS = 512

_PALETTE = 16
_PER_CAMERA = 3 * _PALETTE
_LEVELS = 16  # Of red, of green and of blue.
_FITTED_ON = 1000  # Pictures of each camera.
_APART = 0.28  # Nearer colours are shades of one thing, between which a small one would flicker.
_RARE = 20  # Pixels, in all of those.
_GRID = 8  # Points along a side.
_DETAILS = 320  # For each camera. The others hardly vary.
_DETAILS_LENGTH, _UNCHANGING = 5.0, 1e-3


class SightCard(Settings):
    """`cameras` has the (height, width) at which each was recorded, and is seen at `side`.

    An `encoder` gives `features` numbers for each picture. `details` end what is read.
    """

    cameras: dict[str, tuple[PositiveInt, PositiveInt]]
    side: int = Field(ge=16, le=512)
    encoder: EncoderCard | None = None
    features: int = Field(default=0, ge=0, le=2**16)
    details: int = Field(default=0, ge=0, le=2**16)

    @property
    def outline(self) -> int:
        """How many numbers it makes of one step's pictures, before the details."""
        return _PER_CAMERA * len(self.cameras)

    @property
    def width(self) -> int:
        """How many with them."""
        return self.outline + self.details


class Sight(nn.Module):
    """Holds the `palette` entry of every colour, or the main `axes` of an encoder's features.

    Its details are those `kept` of the grid's counts or the encoder's features, standardised alike.
    """

    palette: Tensor
    axes: Tensor
    kept: Tensor

    def __init__(self, card: SightCard) -> None:
        super().__init__()
        self.card = card
        self.register_buffer("palette", torch.zeros(_LEVELS**3, dtype=torch.uint8))
        self.register_buffer("axes", torch.zeros(len(card.cameras), card.features, _PER_CAMERA))
        if card.details:
            self.register_buffer("kept", torch.zeros(card.details, dtype=torch.long))
            self.details = Scaler(card.details)

    @classmethod
    def fitted(
        cls,
        episodes: Sequence[Mapping[str, Picture]],
        cameras: Mapping[str, tuple[int, int]],
        encoder: str = COLOURS,
    ) -> Self:
        """To each episode's (steps, side, side, 3) pictures, by camera, at the first's side."""
        side = next(iter(episodes[0].values())).shape[1]
        some = list(_some(episodes, cameras, side).values())
        card = SightCard(cameras=dict(cameras), side=side)
        if encoder == COLOURS:
            sight = cls(card)
            sight.palette = _palette(np.concatenate(some))
            return sight
        network = open_encoder(encoder, card.side)
        rows = torch.from_numpy(np.array([list(map(network.encode, own)) for own in some]))
        sight = cls(card.model_copy(update={"encoder": network.card, "features": rows.shape[2]}))
        axes = torch.linalg.svd(rows - rows.mean(1, keepdim=True), full_matrices=False).Vh
        sight.axes[..., : axes.shape[1]] = axes[:, :_PER_CAMERA].mT
        return sight

    def detailed(self, episodes: Sequence[Mapping[str, Picture]]) -> Self:
        """The same, which also reads the details that vary most in these episodes."""
        self._require(episodes[0])
        rows = torch.from_numpy(self._both(_some(episodes, self.card.cameras, self.card.side))[1])
        count = min(_DETAILS * len(self.card.cameras), rows.shape[1])
        variances, kept = rows.var(0, correction=0).topk(count)
        sight = type(self)(self.card.model_copy(update={"details": count}))
        sight.palette, sight.axes, sight.kept = self.palette, self.axes, kept
        sight.details.centre = rows[:, kept].mean(0)
        if (length := variances.sum().sqrt()) > _UNCHANGING:  # Else any change would be enormous.
            sight.details.spread *= length / _DETAILS_LENGTH
        return sight

    def read(self, pictures: Mapping[str, Picture]) -> Array:
        """(batch, `card.width`) for each camera's (batch, side, side, 3) pictures, of any side."""
        outline, details = self._both(pictures)
        if not self.card.details:
            return outline
        kept, centre, spread = (t.cpu().numpy() for t in (self.kept, *self.details.buffers()))
        return np.hstack([outline, (details.take(kept, 1, mode="clip") - centre) / spread])

    def _both(self, pictures: Mapping[str, Picture]) -> tuple[Array, Array]:
        self._require(pictures)
        each = [_at(pictures[name], self.card.side, name) for name in self.card.cameras]
        if self.card.encoder is None:
            return _patches(np.stack(each, 1), self.palette.cpu().numpy())
        encode = encoder_of(self.card.encoder).encode
        rows = np.array([list(map(encode, own)) for own in each])
        return np.hstack(list(rows @ self.axes.cpu().numpy())), np.hstack(list(rows))

    def _require(self, pictures: Mapping[str, Picture]) -> None:
        if lacking := [name for name in self.card.cameras if name not in pictures]:
            raise ModelError(
                f"The model reads '{lacking[0]}', but the episodes were loaded with "
                f"{', '.join(pictures) or 'no pictures'}.",
                "Load them with that camera.",
            )

    def look(self, observations: Sequence[Observation], reader: str) -> Array:
        """`read` for what a policy is shown."""
        require_shown(observations, self.card.cameras, reader, "Give it under that name.")
        return self.read(
            {
                name: np.stack([squared(seen[name], self.card.side, name) for seen in observations])
                for name in self.card.cameras
            }
        )


def _some(
    episodes: Sequence[Mapping[str, Picture]], cameras: Collection[str], side: int
) -> dict[str, Picture]:
    every = -(-sum(len(next(iter(own.values()))) for own in episodes) // _FITTED_ON)
    return {
        name: np.concatenate(
            [_at(own[name][n % every :: every], side, name) for n, own in enumerate(episodes)]
        )
        for name in cameras
    }


def _at(pictures: Picture, side: int, camera: str) -> Picture:
    if pictures.shape[1] == side:
        return pictures
    each = [squared(picture, side, camera) for picture in pictures]
    return np.array(each, np.uint8).reshape(-1, side, side, 3)


def require_shown(
    observations: Sequence[Observation], names: Collection[str], reader: str, remedy: str
) -> None:
    """Refuse an observation that lacks one of the arrays which `reader` reads."""
    for seen in observations:
        if lacking := [name for name in names if name not in seen]:
            raise ModelError(
                f"{reader} reads '{lacking[0]}', but the observation has "
                f"{', '.join(seen) or 'nothing'}.",
                remedy,
            )


def _codes(pictures: Picture) -> NDArray[np.intp]:
    red, green, blue = np.moveaxis(pictures // (256 // _LEVELS), -1, 0)
    return np.asarray(red.astype(np.intp) * _LEVELS**2 + (green * _LEVELS + blue))


def _palette(pictures: Picture) -> Tensor:
    """Groups colours by hue more than by shade. A small object counts almost as much as a wall."""
    counts = torch.from_numpy(np.bincount(_codes(pictures).ravel(), minlength=_LEVELS**3))
    weights = counts**0.25 * (counts > _RARE)
    rgb = torch.cartesian_prod(*[(torch.arange(_LEVELS) + 0.5) / _LEVELS] * 3)
    shade = rgb.amax(1, keepdim=True)
    colours = torch.hstack([rgb / (shade + 0.1), shade / 2])
    centres = colours[weights.argmax()][None]
    while len(centres) < _PALETTE:
        apart = torch.cdist(colours, centres).amin(1)
        if not (wanted := apart**2 * weights * (apart > _APART)).any():
            break
        centres = torch.vstack([centres, colours[wanted.argmax()]])
    for _ in range(10):
        entries = torch.cdist(colours, centres).argmin(1)
        shares = nn.functional.one_hot(entries, len(centres)) * weights[:, None]
        centres = shares.T @ colours / (shares.sum(0)[:, None] + 1e-9)
    return entries.to(torch.uint8)


def _patches(pictures: Picture, palette: NDArray[np.uint8]) -> tuple[Array, Array]:
    """For (batch, camera, side, side, 3): each colour's area and middle within ±1, and the grid."""
    each, colours = pictures.reshape(-1, *pictures.shape[2:]), np.arange(_PALETTE, dtype=np.uint8)
    nearness, points = _nearness(each.shape[1]), np.linspace(-1, 1, _GRID, dtype=np.float32)
    counts = np.empty((len(each), _PALETTE, _GRID, _GRID), np.float32)
    for own, picture in zip(counts, each, strict=True):
        masks = palette.take(_codes(picture), mode="clip") == colours[:, None, None]
        own[:] = nearness.T @ masks.astype(np.float32) @ nearness
    across, down = counts.sum(2), counts.sum(3)
    area = across.sum(2)
    parts = np.log1p(area) / 4, across @ points / (area + 0.3), down @ points / (area + 0.3)
    return np.hstack(parts).reshape(len(pictures), -1), np.log1p(counts).reshape(len(pictures), -1)


@cache
def _nearness(side: int) -> Array:
    """(side, `_GRID`) shares of each pixel between the two points beside it."""
    gaps = np.linspace(0, _GRID - 1, side, dtype=np.float32)[:, None] - np.arange(_GRID)
    return np.asarray(np.maximum(1 - np.abs(gaps), 0), np.float32)


def squared(picture: Picture, side: int, camera: str) -> Picture:
    """A picture squeezed to a square, in the same way for training and for use."""
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
        raise ModelError(
            f"The picture of '{camera}' is {picture.dtype} of shape {picture.shape}.",
            "Give (height, width, 3) bytes in RGB order.",
        )
    if picture.shape[:2] == (side, side):
        return picture
    return resized(np.ascontiguousarray(picture), side, side)


def hashed_words(texts: Sequence[str]) -> Array:
    """(texts, `WORD_SLOTS`) rows of 0 and 1, from each text's words and pairs of words."""
    rows = np.zeros((len(texts), WORD_SLOTS), np.float32)
    for row, text in zip(rows, texts, strict=True):
        words = re.findall(r"\w+", text.casefold())
        terms = [*words, *map(" ".join, pairwise(words))]
        row[[zlib.crc32(term.encode()) % WORD_SLOTS for term in terms]] = 1
    return rows
