"""From a path to datasets: which readers exist, and which of them claims each file."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from recoup.formats.base import Dataset, Reader, Scope
from recoup.model.contract import Contract
from recoup.model.errors import ContractError, SourceError, suggest
from recoup.model.limits import MAX_EPISODES, MAX_FILES, within_limit
from recoup.runtime.files import PathLike

ENTRY_POINT_GROUP = "recoup.readers"

# The first reader to claim a path gets it, so specific layouts come before general ones.
_BUILT_IN = (
    "recoup.formats.lerobot.reader:LeRobotReader",
    "recoup.formats.oopsie.reader:OopsieReader",
    "recoup.formats.bags.reader:BagReader",
    "recoup.formats.droid:DroidReader",
    "recoup.formats.robomimic:RobomimicReader",
    "recoup.formats.aloha:AlohaReader",
    "recoup.formats.hdf5.mapped:MappedHdf5Reader",
    "recoup.formats.zarr.reader:ZarrReader",
    "recoup.formats.rlds.reader:RldsReader",
    "recoup.formats.tables.reader:TableReader",
)
_NEVER_DATA = {"__MACOSX", "__pycache__", "node_modules", "$RECYCLE.BIN"}


@cache
def readers() -> tuple[Reader, ...]:
    """Every reader: those registered by other packages, then the built-in ones."""
    found = []
    built_in = [EntryPoint(target, target, ENTRY_POINT_GROUP) for target in _BUILT_IN]
    for point in (*entry_points(group=ENTRY_POINT_GROUP), *built_in):
        try:
            found.append(point.load()())
        except Exception as error:
            if point in built_in:  # TEMPORARY until every built-in reader exists
                continue
            raise SourceError(
                f"The reader '{point.name}' ({point.value}) failed to load: {error}.",
                "Repair or uninstall the package that registers it.",
            ) from error
    return tuple(found)


def open_datasets(
    path: PathLike, contract: Contract | None = None, *, also: Sequence[Path] = ()
) -> list[Dataset]:
    """The datasets at `path`: a file, a folder (of mixed formats too) or a Hugging Face id.

    `also` lists folders that symbolic links in the dataset may lead into.
    """
    contract = contract or Contract()
    start = _locate(path)
    if start.is_file():
        also = (*also, start.resolve())
    scope = Scope(start if start.is_dir() else start.parent, contract, tuple(also))
    _check_source_settings(scope)
    claimed: dict[Reader, list[Path]] = {}
    for reader, found in _claims(start, scope):
        claimed.setdefault(reader, []).append(found)
    if not claimed:
        raise _nothing_readable(start)
    datasets = [
        dataset for reader, paths in claimed.items() for dataset in reader.open(paths, scope)
    ]
    total = sum(len(dataset.entries) for dataset in datasets)
    within_limit(total, MAX_EPISODES, f"episodes in {start}", "Work on one part at a time.")
    if not total:
        said = next((f.message for dataset in datasets for f in dataset.findings), "")
        kind = f"is a {datasets[0].format} dataset with" if datasets else "has"
        raise SourceError(
            f"{start} {kind} no episodes. {said}".strip(),
            "Record some, or check that the copy or download finished.",
        )
    return datasets


def natural_order(path: PathLike) -> list[tuple[int, str]]:
    """A sort key that puts `bag_10` after `bag_9`."""
    parts = re.split(r"([0-9]+)", os.fspath(path))
    return [(int(part), part) if i % 2 else (-1, part) for i, part in enumerate(parts)]


def _locate(path: PathLike) -> Path:
    text = os.fspath(path)
    if not text.strip():
        raise SourceError("The path is empty.", "Give a dataset's folder or file.")
    local = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111
    if os.path.exists(local):  # noqa: PTH110
        return local
    from recoup.formats import hub

    if hub.is_dataset_id(text):
        return hub.fetch(text)
    remedy = "Give a dataset's folder or file, or a Hugging Face id such as lerobot/pusht."
    if os.path.isdir(local.parent):  # noqa: PTH112
        nearest = suggest(local.name, os.listdir(local.parent))  # noqa: PTH208
        remedy = nearest if nearest.startswith("Did") else remedy
    raise SourceError(f"{text} does not exist.", remedy)


def _check_source_settings(scope: Scope) -> None:
    known = {name: model for reader in readers() for name, model in reader.settings.items()}
    for name, value in scope.contract.source.items():
        if name in known:
            scope.settings(name, known[name])
        elif name != "follow_links":
            raise ContractError(
                f"The contract: unknown key 'source.{name}'.",
                suggest(name, [*known, "follow_links"]),
            )
        elif not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise ContractError(
                "The contract: 'source.follow_links' is not a list of folders.",
                'Write it as follow_links = ["/data/videos"].',
            )


def _claims(start: Path, scope: Scope) -> Iterator[tuple[Reader, Path]]:
    pending, entered, seen = [start], set[Path](), 0
    while pending:
        path = pending.pop()
        is_folder = path.is_dir()
        if not (is_folder or path.is_file()) or (path != start and not scope.holds(path)):
            continue
        if reader := next((r for r in readers() if r.claims(path, scope)), None):
            yield reader, path
        elif is_folder and path.resolve() not in entered:
            entered.add(path.resolve())
            children = _children(path, required=path == start)
            seen += len(children)
            within_limit(seen, MAX_FILES, f"files under {start}", "Give the dataset's own folder.")
            pending.extend(sorted(children, key=natural_order, reverse=True))


def _children(folder: Path, *, required: bool) -> list[Path]:
    try:
        found = list(folder.iterdir())
    except OSError as error:
        if required:
            raise SourceError(
                f"Cannot list {folder}: {error.strerror}.", "Check its permissions."
            ) from None
        return []
    return [path for path in found if path.name[0] != "." and path.name not in _NEVER_DATA]


def _nothing_readable(start: Path) -> SourceError:
    if start.is_dir() and not any(start.iterdir()):
        return SourceError(f"{start} is empty.", "Give the folder that holds the recordings.")
    return SourceError(
        f"{start} is in no format that recoup knows.",
        f"It reads {', '.join(reader.name for reader in readers())}; "
        "give the folder that holds the whole dataset.",
    )
