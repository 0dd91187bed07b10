"""Datasets named by a Hugging Face id: from the local caches, else by download."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from recoup.model.errors import LimitError, SourceError
from recoup.runtime.cache import cache_folder

_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}"
_BARE = re.compile(rf"(?P<id>{_PART}/{_PART})(@(?P<revision>[\w./-]+))?")
_ADDRESS = re.compile(
    rf"(hf:/|https://huggingface\.co)/datasets/(?P<id>{_PART}/{_PART})"
    r"((@|/tree/)(?P<revision>[\w.-]+))?(?P<folder>(/[^/]+)*)/?"
)
_FILE_ENDINGS = re.compile(r"\.(h5|hdf5|mcap|bag|db3|csv|tsv|parquet|zarr|zip|json|xlsx|toml)$")
_TIMEOUT_S = 10


@dataclass(frozen=True)
class _Name:
    id: str
    revision: str | None
    folder: str

    @property
    def cached_as(self) -> str:
        return f"datasets--{self.id.replace('/', '--')}"


def is_dataset_id(text: str) -> bool:
    """Whether text is `owner/name[@revision]` or a dataset's address, and not a mistyped path."""
    return _parse(text) is not None


def fetch(text: str) -> Path:
    """The folder that holds the dataset, which is downloaded only if no cache has it."""
    if (name := _parse(text)) is None:
        raise SourceError(f"{text} is not a Hugging Face dataset id.", "Give it as owner/name.")
    # A download that was cut short leaves a snapshot that looks like a dataset with lost files.
    unfinished = (
        cache_folder() / "downloads" / f"{name.cached_as}@{name.revision}".replace("/", "-")
    )
    cached = None if unfinished.exists() else _in_cache(name)
    root = cached if cached and _has_data(cached) else _download(text, name, unfinished, cached)
    if not (root / name.folder).exists():
        raise SourceError(f"{name.id} has no '{name.folder}'.", "Check the folder's name.")
    return root / name.folder


def _parse(text: str) -> _Name | None:
    if found := _ADDRESS.fullmatch(text):
        name = _Name(found["id"], found["revision"], found["folder"].lstrip("/"))
    elif found := _BARE.fullmatch(text):
        name = _Name(found["id"], found["revision"], "")
    else:
        return None
    if ".." in text or "--" in name.id or "\\" in text:
        return None
    like_a_path = os.path.lexists(text.partition("/")[0]) or _FILE_ENDINGS.search(text)
    return None if like_a_path and found.re is _BARE and not _in_cache(name) else name


def _setting(*names: str) -> Path | None:
    return next((Path(os.environ[n]).expanduser() for n in names if os.environ.get(n)), None)


def _home() -> Path:
    caches = _setting("XDG_CACHE_HOME") or Path.home() / ".cache"
    return _setting("HF_HOME") or caches / "huggingface"


def _hub_cache() -> Path:
    return _setting("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or _home() / "hub"


def _in_cache(name: _Name) -> Path | None:
    """LeRobot's own copy, which is where it records, or else a snapshot in a hub cache."""
    lerobot = _setting("HF_LEROBOT_HOME") or _home() / "lerobot"
    if name.revision is None and (lerobot / name.id / "meta").is_dir():
        return lerobot / name.id
    for repository in (cache / name.cached_as for cache in (_hub_cache(), lerobot / "hub")):
        snapshots = {path.name: path for path in repository.glob("snapshots/*")}
        pointer = repository / "refs" / (name.revision or "main")
        commit = pointer.read_text(errors="replace").strip() if pointer.is_file() else name.revision
        if commit in snapshots:
            return snapshots[commit]
        if snapshots and name.revision is None:  # LeRobot downloads by a version tag.
            return max(snapshots.values(), key=lambda path: path.stat().st_mtime)
    return None


def _has_data(snapshot: Path) -> bool:
    """Whether more was fetched than the card and metadata, which tools often fetch alone."""
    names = (path.name for path in snapshot.iterdir())
    return any(name not in ("meta", "README.md") and name[0] != "." for name in names)


def _download(text: str, name: _Name, unfinished: Path, cached: Path | None) -> Path:
    from huggingface_hub import HfApi

    api = HfApi(endpoint=os.environ.get("HF_ENDPOINT"))
    try:
        listing = api.dataset_info(
            name.id, revision=name.revision, timeout=_TIMEOUT_S, files_metadata=True
        )
        wanted = [f for f in listing.siblings or () if f.rfilename.startswith(name.folder)]
        if not unfinished.exists():
            _check_space(name, sum(file.size or 0 for file in wanted))
        unfinished.parent.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
        snapshot = api.snapshot_download(
            name.id,
            repo_type="dataset",
            revision=name.revision,
            cache_dir=_hub_cache(),
            allow_patterns=[name.folder, f"{name.folder}/*"] if name.folder else None,
        )
    except LimitError:
        raise
    except Exception as error:  # The client's errors have no common base across its versions.
        if cached:
            return cached
        why, remedy = _explained(error)
        raise SourceError(
            f"{text} does not exist as a local path, and as a Hugging Face dataset {why}.", remedy
        ) from None
    unfinished.unlink(missing_ok=True)
    return Path(str(snapshot))


def _check_space(name: _Name, size: int) -> None:
    nearest = next(path for path in (_hub_cache(), *_hub_cache().parents) if path.exists())
    if size > (free := shutil.disk_usage(nearest).free):
        raise LimitError(
            f"{name.id} needs {size / 1e9:,.1f} GB, and {nearest} has {free / 1e9:,.1f} GB free.",
            "Set HF_HUB_CACHE to a larger disk.",
        )


def _explained(error: Exception) -> tuple[str, str]:
    kind = type(error).__name__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if "Offline" in kind:
        return (
            "it is not in the cache",
            "Check the spelling, or unset HF_HUB_OFFLINE to download it.",
        )
    if "Revision" in kind:
        return "it has no such revision", "Check the branch, tag or commit after the @."
    if status in (401, 403, 404):
        return "it was not found", "Check the spelling; if it is private, run `hf auth login`."
    why = f"HTTP {status}" if status else getattr(error, "strerror", None) or kind
    return f"it could not be downloaded ({why})", "Check the spelling and the connection."
