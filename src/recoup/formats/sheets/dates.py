"""Dates as spreadsheets spell them. A whole column is read together, to tell days from months."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from recoup.formats.sheets.cells import CellError, quoted

_EITHER_ORDER = {
    "day": ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"),
    "month": ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"),
}
_PLAIN = (
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = (" %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_REMEDY = "Format the column as 2026-03-01 or 2026-03-01 14:00."


class Dates:
    """One column's dates. `03/04/2026` is read only if another cell shows which comes first."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._readings = {cell: _readings(cell) for cell in cells}
        shown = {order for ways in self._readings.values() if len(ways) == 1 for order in ways}
        orders = shown & _EITHER_ORDER.keys()
        self._order = orders.pop() if len(orders) == 1 else None

    def iso(self, cell: str) -> str:
        """One of the cells in ISO 8601."""
        ways = self._readings[cell]
        if not ways:
            raise CellError(f"{quoted(cell)} is not a date.", _REMEDY)
        if len(set(ways.values())) == 1:
            return next(iter(ways.values()))
        if self._order is None:
            raise CellError(f"{quoted(cell)} could be {' or '.join(ways.values())}.", _REMEDY)
        return ways[self._order]


def _readings(cell: str) -> dict[str, str]:
    with suppress(ValueError):
        datetime.fromisoformat(cell)
        return {"plain": str(cell)}
    found, clocks = {}, _CLOCKS if ":" in cell else ("",)
    for order, forms in {"plain": _PLAIN, **_EITHER_ORDER}.items():
        if time := next(filter(None, (_parsed(cell, d + c) for d in forms for c in clocks)), None):
            found[order] = time.isoformat().removesuffix("T00:00:00")
    return found


def _parsed(cell: str, form: str) -> datetime | None:
    try:
        return datetime.strptime(cell, form)
    except ValueError:
        return None
