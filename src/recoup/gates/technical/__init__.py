"""Whether streams are whole, on time and in step."""

from recoup.gates.base import Gate

GATES: tuple[type[Gate], ...] = ()
