"""Model files: safetensors, with a versioned JSON card in the header. Nothing is unpickled."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import safetensors
import safetensors.torch
import torch
from pydantic import (
    ConfigDict,
    ValidationError,
)
from torch import Tensor

import recoup
from recoup.core.errors import ModelError, UsageError
from recoup.core.result import Result
from recoup.core.settings import Settings
from recoup.learn.encoder import encoder_of
from recoup.learn.perception import Sight
from recoup.runtime.files import PathLike
from recoup.runtime.outputs import MODEL, OutputExistsError, check_file, output_file

MODEL_SCHEMA = 2
SUFFIX = ".safetensors"
_KEY = "recoup"
_RESTORE = "Copy the file again, or train the model again."


class Origin(Settings):
    """A release that a model learnt from. `sha256` is its manifest's."""

    release: str
    sha256: str


class Card(Settings):
    """All that a model is besides its tensors. Each kind of model adds its own fields."""

    origins: tuple[Origin, ...] = ()
    tasks: tuple[str, ...] = ()


class ModelSummary(Result):
    """A model's kind and fingerprint, and beside them the fields of its card."""

    model_config = ConfigDict(extra="allow")

    kind: str
    fingerprint: str


class Model(torch.nn.Module):
    """A network that its card alone can rebuild. Normalisation belongs in its buffers."""

    kind: ClassVar[str]
    card_type: ClassVar[type[Card]]
    card: Card

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the file, whole or not at all.

        Another model there is replaced only if asked. This one may have taken hours too, so it is
        put beside the other before the error is raised.
        """
        try:
            with output_file(file := _named(path), MODEL, overwrite=overwrite) as out:
                out.write(self.as_bytes())
        except OutputExistsError as error:
            spare = file.with_stem(f"{file.stem}-{hashlib.sha256(self.as_bytes()).hexdigest()[:8]}")
            raise OutputExistsError(
                error.cause, f"It is kept, and the new model is in {self.save(spare)}."
            ) from None
        return file

    def as_bytes(self) -> bytes:
        """The file's content. The same model gives the same bytes."""
        header = {"schema": MODEL_SCHEMA, "kind": self.kind, "version": recoup.__version__}
        header |= {"fingerprint": self.fingerprint(), "card": self.card.model_dump(mode="json")}
        plain = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        return safetensors.torch.save(plain, {_KEY: json.dumps(header)})

    def fingerprint(self) -> str:
        """A short hash of the weights, by which attempts name the model that made them."""
        return _fingerprint(self.state_dict())

    def summary(self) -> ModelSummary:
        """What `recoup train` prints of it."""
        return ModelSummary(kind=self.kind, fingerprint=self.fingerprint(), **dict(self.card))

    def __repr__(self) -> str:
        tasks = "".join(f", {task}" for task in self.card.tasks[:3])
        return f"{type(self).__name__}({self.fingerprint()}{tasks})"

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote, onto the CPU, and open any encoder that it sees by."""
        header = read_header(path)
        card = _card(path, header, cls.kind, cls.card_type)
        tensors = _tensors(path, header.get("fingerprint"))
        try:
            with torch.device("meta"):  # A damaged card must not decide how much is allocated.
                model = cls(card)
            model.load_state_dict(tensors, assign=True)
        except (RuntimeError, TypeError, ZeroDivisionError):
            raise ModelError(f"The weights in {path} do not fit its card.", _RESTORE) from None
        for part in model.modules():  # Not at the first decision, when a robot may be moving.
            if isinstance(part, Sight) and part.card.encoder:
                encoder_of(part.card.encoder)
        return model.eval()


def check_destination(path: PathLike, *, overwrite: bool = False) -> Path:
    """Refuse, before any training, a place where a model cannot be written or would be lost."""
    return check_file(_named(path), MODEL, overwrite=overwrite)


def _named(path: PathLike) -> Path:
    file = Path(path).expanduser()
    if file.suffix.lower() != SUFFIX:
        raise UsageError(f"Cannot write a model to {file}.", f"Give a name ending in {SUFFIX}.")
    return file


def _card(path: PathLike, header: Mapping[str, Any], kind: str, card_type: type[Card]) -> Card:
    if header["kind"] != kind:
        raise ModelError(
            f"{path} holds a {header['kind']} model, not a {kind} model.",
            f"Give a file from `recoup train {kind}`.",
        )
    try:
        return card_type.model_validate(header["card"])
    except ValidationError as problems:
        where = ".".join(map(str, problems.errors()[0]["loc"]))
        raise ModelError(f"The card in {path} is damaged at '{where}'.", _RESTORE) from None


def _tensors(path: PathLike, fingerprint: str | None) -> dict[str, Tensor]:
    """Safetensors has no checksum of its own, and a wrong weight would move a robot."""
    tensors = safetensors.torch.load_file(Path(path).expanduser())
    if fingerprint not in (None, _fingerprint(tensors)):
        raise ModelError(f"The weights in {path} have changed since it was written.", _RESTORE)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ModelError(f"{path} has weights that are not finite.", _RESTORE)
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _fingerprint(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(tensors.items()):
        if tensor.numel():
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:12]


def read_header(path: PathLike) -> dict[str, Any]:
    """A model file's `schema`, `kind`, `version`, `card` and any `fingerprint`."""
    file = Path(path).expanduser()
    remedy = f"Give a {SUFFIX} file from `recoup train`."
    if not file.is_file():
        raise ModelError(f"There is no model file {file}.", remedy)
    try:
        with safetensors.safe_open(file, "pt") as opened:
            header: dict[str, Any] = json.loads((opened.metadata() or {})[_KEY])
        if header["schema"] > MODEL_SCHEMA:
            raise ModelError(
                f"{file} was written by recoup {header['version']}.", "Upgrade recoup."
            )
        return header | {key: header[key] for key in ("kind", "version", "card")}
    except safetensors.SafetensorError:
        raise ModelError(f"{file} is cut short, or is not a safetensors file.", remedy) from None
    except (KeyError, TypeError, ValueError):
        raise ModelError(f"{file} was not written by recoup.", remedy) from None
