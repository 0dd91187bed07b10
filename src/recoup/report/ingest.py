"""What an ingest, or gating again, did to a store."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from recoup.curate.gating import Change
from recoup.curate.ingest import IngestReport
from recoup.report.check import print_check
from recoup.report.text import console, counted, in_bytes, name_ranges, print_rows, printable


def print_ingest(done: IngestReport, *, verbose: bool = False, html: Path | None = None) -> None:
    """Print the check, then what entered the store."""
    print_check(done, verbose=verbose, steps=False)
    screen, stored = console(), done.stored
    known = {
        "with a new recording": stored.revised,
        "with new results": stored.regated,
        "in a new place": stored.moved,
    }
    news = "".join(f", {len(ids):,} {what}" for what, ids in known.items() if ids)
    rows = [
        ("Added", counted(len(stored.added), "attempt")),
        ("Known", stored.known and f"{counted(stored.known, 'attempt')}{news}"),
        ("Labels", stored.labels and f"{stored.labels:,} new"),
        ("Copied", stored.bytes_copied and in_bytes(stored.bytes_copied)),
        ("In place", stored.bytes_in_place and in_bytes(stored.bytes_in_place)),
        ("Report", html),
    ]
    print_rows(screen, f"Stored in {stored.store}", [(name, str(x)) for name, x in rows if x])
    reasons = defaultdict(list)
    for aside in stored.set_aside:
        reasons[aside.reason].append(aside.episode)
    print_rows(
        screen,
        "Kept beside the stored recording, which stays current",
        [(_episodes(names, verbose), reason) for reason, names in reasons.items()],
    )
    _print_changes(screen, stored.changes, verbose)
    for warning in stored.warnings:
        console(stderr=True).print(f"Warning: {printable(warning)}", soft_wrap=True)
    screen.print(Text.assemble("\nNext: ", ("recoup ls", "cyan"), ", ", ("recoup review", "cyan")))


def _print_changes(screen: Console, changes: Sequence[Change], verbose: bool) -> None:
    alike = defaultdict(list)
    for change in changes:
        alike[change.dataset, _described(change)].append(change.episode)
    several = len({dataset for dataset, _ in alike}) > 1
    rows = [
        (f"{f'{dataset}, ' * several}{_episodes(names, verbose)}", what)
        for (dataset, what), names in alike.items()
    ]
    print_rows(screen, "Changed", rows)


def _described(change: Change) -> str:
    pairs = {
        "verdict": change.verdict,
        "behaviour": change.behaviour,
        "routes": tuple(map(", ".join, change.routes)),
    }
    said = [f"{name} {old} → {new}" for name, (old, new) in pairs.items() if old != new]
    said += [f"now {', '.join(change.gained)}"] * bool(change.gained)
    said += [f"no longer {', '.join(change.lost)}"] * bool(change.lost)
    return "; ".join(said)


def _episodes(names: Sequence[str], verbose: bool) -> str:
    return f"episode{'s' * (len(names) > 1)} {name_ranges(names, most=1000 if verbose else 6)}"
