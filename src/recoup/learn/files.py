"""Model files: safetensors, with a versioned JSON card in the header. Nothing is unpickled."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import safetensors
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor

import recoup
from recoup.model.errors import ModelError, UsageError
from recoup.model.settings import Settings
from recoup.runtime.files import PathLike, check_writable, replacing

MODEL_SCHEMA = 1
SUFFIX = ".safetensors"
_KEY = "recoup"


class Origin(Settings):
    """A release that a model learnt from. `sha256` is its manifest's."""

    release: str
    sha256: str


class Card(Settings):
    """All that a model is besides its tensors. Each kind of model adds its own fields."""

    origins: tuple[Origin, ...] = ()
    tasks: tuple[str, ...] = ()


C = TypeVar("C", bound=Card)


class Model(torch.nn.Module):
    """A network that its card alone can rebuild. Normalisation belongs in its buffers."""

    kind: ClassVar[str]
    card_type: ClassVar[type[Card]]
    card: Card

    def save(self, path: PathLike) -> Path:
        """Write the file, whole or not at all."""
        with replacing(file := check_destination(path)) as out:
            out.write(self.as_bytes())
        return file

    def as_bytes(self) -> bytes:
        """The file's content. The same model gives the same bytes."""
        header = {"schema": MODEL_SCHEMA, "kind": self.kind, "version": recoup.__version__}
        text = json.dumps(header | {"card": self.card.model_dump(mode="json")})
        plain = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        return safetensors.torch.save(plain, {_KEY: text})

    def fingerprint(self) -> str:
        """A short hash of the weights, by which attempts name the model that made them."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.state_dict().items()):
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:12]

    def as_json(self) -> dict[str, Any]:
        """Its kind, fingerprint and card as plain data."""
        card = self.card.model_dump(mode="json")
        return {"kind": self.kind, "fingerprint": self.fingerprint(), **card}

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote, onto the CPU."""
        card, tensors = read_model(path, cls.kind, cls.card_type)
        try:
            with torch.device("meta"):  # A damaged card must not decide how much is allocated.
                model = cls(card)
            model.load_state_dict(tensors, assign=True)
        except RuntimeError:
            raise ModelError(
                f"The weights in {path} do not fit its card.", "Train the model again."
            ) from None
        return model.eval()


def check_destination(path: PathLike) -> Path:
    """Refuse, before any training, a place where a model cannot be written."""
    file = Path(path).expanduser()
    if file.suffix.lower() != SUFFIX:
        raise UsageError(f"Cannot write a model to {file}.", f"Give a name ending in {SUFFIX}.")
    check_writable(file, "model", suffixes=(SUFFIX,))
    return file


def read_model(path: PathLike, kind: str, card_type: type[C]) -> tuple[C, dict[str, Tensor]]:
    """The card and tensors of a model of this kind."""
    header = read_header(path)
    if header["kind"] != kind:
        raise ModelError(
            f"{path} holds a {header['kind']} model, not a {kind} model.",
            f"Give a file from `recoup train {kind}`.",
        )
    try:
        card = card_type.model_validate(header["card"])
    except ValidationError as problems:
        where = ".".join(map(str, problems.errors()[0]["loc"]))
        raise ModelError(
            f"The card in {path} is damaged at '{where}'.", "Train the model again."
        ) from None
    tensors = safetensors.torch.load_file(Path(path).expanduser())
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ModelError(f"{path} has weights that are not finite.", "Train the model again.")
    return card, {name: tensor.clone() for name, tensor in tensors.items()}


def read_header(path: PathLike) -> dict[str, Any]:
    """A model file's `schema`, `kind`, `version` and `card`, without its tensors."""
    file = Path(path).expanduser()
    remedy = f"Give a {SUFFIX} file from `recoup train`."
    if not file.is_file():
        raise ModelError(f"There is no model file {file}.", remedy)
    try:
        with safetensors.safe_open(file, "pt") as opened:
            header: dict[str, Any] = json.loads((opened.metadata() or {})[_KEY])
        newer = header["schema"] > MODEL_SCHEMA
        header = {key: header[key] for key in ("schema", "kind", "version", "card")}
    except safetensors.SafetensorError:
        raise ModelError(f"{file} is cut short, or is not a safetensors file.", remedy) from None
    except (KeyError, TypeError, ValueError):
        raise ModelError(f"{file} was not written by recoup.", remedy) from None
    if newer:
        raise ModelError(f"{file} was written by recoup {header['version']}.", "Upgrade recoup.")
    return header
