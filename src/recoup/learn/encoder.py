"""Picture encoders: a frozen ResNet or DINOv2, from the model hub or a folder, or plain pixels."""

import functools
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from recoup.core.errors import ModelError, require
from recoup.core.settings import Settings
from recoup.core.stream import Camera
from recoup.runtime.cache import FeatureCache, cache_folder

ENCODERS = {"resnet-18": "microsoft/resnet-18", "dinov2-small": "facebook/dinov2-small"}
PIXELS = "pixels"

_NETWORKS = {"resnet": "ResNetModel", "dinov2": "Dinov2Model"}
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_GRID = 2  # Features are pooled over each quarter of the picture: where things are matters.
_THUMBNAIL = 16
_REMEDY = f"Give {' or '.join(ENCODERS)}, or a folder with such a model's {_CONFIG} and {_WEIGHTS}."


class EncoderCard(Settings):
    """Exactly which weights: a hub id at a `revision`, or a folder."""

    source: str
    revision: str | None
    sha256: str
    size: int


class Encoder(ABC):
    """Turns a picture into one row of features, and never changes."""

    card: EncoderCard

    @abstractmethod
    def encode(self, picture: ArrayLike) -> NDArray[np.float32]:
        """The features of one (height, width, 3) RGB picture, which is squeezed and not cropped."""

    def encode_frames(self, camera: Camera, frames: Sequence[int]) -> NDArray[np.float32]:
        """One row for each of these frames. They are computed once, then come from the cache."""
        cache = FeatureCache(cache_folder())
        key = f"encoder-1 {self.card.sha256} {self.card.size} {camera.fingerprint()} {frames}"
        if kept := cache.get(key):
            return kept["features"]
        wanted = set(frames)
        pictures = enumerate(islice(camera.frames.rgb(), max(wanted) + 1))
        found = {number: self.encode(picture) for number, picture in pictures if number in wanted}
        if missing := wanted - found.keys():
            raise ModelError(
                f"'{camera.name}' has no frame {min(missing)}.", "Leave the attempt out."
            )
        features = np.stack([found[number] for number in frames])
        cache.put(key, {"features": features})
        return features


class PixelEncoder(Encoder):
    """A thumbnail's colours. It needs no download and next to no time, but a steady scene."""

    card = EncoderCard(source=PIXELS, revision=None, sha256=PIXELS, size=_THUMBNAIL)

    def encode(self, picture: ArrayLike) -> NDArray[np.float32]:
        """See `Encoder.encode`."""
        small = adaptive_avg_pool2d(_pixels(picture), _THUMBNAIL)[0].permute(1, 2, 0)
        return np.asarray(small.flatten().numpy(), dtype=np.float32)


class FeatureEncoder(Encoder):
    """A pretrained network, whose weights are frozen."""

    def __init__(self, name: str, size: int, revision: str | None = None) -> None:
        transformers = require("transformers", extra="vision", purpose="Camera features")
        folder = Path(name).expanduser().resolve()
        if name not in ENCODERS and folder.is_dir():
            source = str(folder)
        else:
            source = ENCODERS.get(name, name)
            folder = _download(source, revision)
            revision = folder.name
        try:
            kind = json.loads((folder / _CONFIG).read_bytes())["model_type"]
            if kind not in _NETWORKS:
                raise ModelError(f"The encoder {source} is a {kind} model.", _REMEDY)
            with (folder / _WEIGHTS).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            network = getattr(transformers, _NETWORKS[kind])
            self._network = network.from_pretrained(folder, use_safetensors=True).float().eval()
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise ModelError(f"The encoder {source} cannot be read: {error}.", _REMEDY) from None
        self.card = EncoderCard(source=source, revision=revision, sha256=digest, size=size)

    def encode(self, picture: ArrayLike) -> NDArray[np.float32]:
        """See `Encoder.encode`."""
        pooled = adaptive_avg_pool2d(self._features(picture), _GRID)
        return np.asarray(pooled.flatten().numpy(), dtype=np.float32)

    def patches(self, picture: ArrayLike) -> NDArray[np.float32]:
        """The same features before they are pooled, as (rows, columns, channels)."""
        return np.asarray(self._features(picture)[0].permute(1, 2, 0).numpy(), dtype=np.float32)

    @torch.inference_mode()
    def _features(self, picture: ArrayLike) -> torch.Tensor:
        pixels = interpolate(
            _pixels(picture), (self.card.size,) * 2, mode="bilinear", antialias=True
        )
        mean, spread = torch.tensor(_IMAGENET)[..., None, None]
        found = self._network((pixels - mean) / spread).last_hidden_state
        if found.ndim == 3:  # A class token, then the patches row by row.
            found = found[:, 1:].mT.unflatten(2, (round((found.shape[1] - 1) ** 0.5), -1))
        return torch.as_tensor(found)


def _pixels(picture: ArrayLike) -> torch.Tensor:
    return torch.from_numpy(np.array(picture, dtype=np.float32)).permute(2, 0, 1)[None] / 255


def open_encoder(name: str, size: int, revision: str | None = None) -> Encoder:
    """`pixels`, or the network of this name for pictures of this size."""
    return PixelEncoder() if name == PIXELS else FeatureEncoder(name, size, revision)


@functools.cache
def encoder_of(card: EncoderCard) -> Encoder:
    """The very encoder that a model was trained with. Once open, it stays so."""
    try:
        encoder = open_encoder(card.source, card.size, card.revision)
    except ModelError as error:
        how = "Check the connection and HF_HUB_OFFLINE" if card.revision else "Restore that folder"
        raise ModelError(
            error.cause, f"The model was trained with it. {how}, or train the model again."
        ) from None
    if encoder.card.sha256 != card.sha256:
        raise ModelError(
            f"The weights in {card.source} are not those that the model was trained with.",
            "Restore them, or train the model again.",
        )
    return encoder


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        folder = Path(hf_hub_download(repository, _CONFIG, revision=revision)).parent
        hf_hub_download(repository, _WEIGHTS, revision=folder.name)
    except Exception as error:  # The hub's client passes on its HTTP library's own errors.
        raise ModelError(
            f"The encoder {repository} is not a folder, and the model hub did not give it "
            f"({type(error).__name__}).",
            f"Check the connection and HF_HUB_OFFLINE. {_REMEDY}",
        ) from None
    return folder
