"""Whether the pictures are whole, live, clear and in step with the robot."""

from recoup.gates.base import Gate

GATES: tuple[type[Gate], ...] = ()
