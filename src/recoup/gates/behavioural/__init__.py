"""Whether the motion is fit to imitate."""

from recoup.gates.base import Gate

GATES: tuple[type[Gate], ...] = ()
