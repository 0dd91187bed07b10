"""Whether the motion is fit to imitate."""

from recoup.gates.base import Gate
from recoup.gates.behavioural.bounds import Limit, Saturation, Velocity
from recoup.gates.behavioural.events import Collision, Mode
from recoup.gates.behavioural.following import Offset, Tracking
from recoup.gates.behavioural.outliers import Duration, Regrasp
from recoup.gates.behavioural.smoothness import Chatter, Jerk, Oscillation
from recoup.gates.behavioural.stillness import Idle, Stall

GATES: tuple[type[Gate], ...] = (
    Limit,
    Velocity,
    Jerk,
    Oscillation,
    Stall,
    Idle,
    Chatter,
    Regrasp,
    Tracking,
    Saturation,
    Offset,
    Collision,
    Mode,
    Duration,
)
