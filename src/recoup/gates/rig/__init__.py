"""What a few episodes tell about the rig that recorded them all, and episodes seen in its light."""

from recoup.gates.rig.profile import Rig
from recoup.gates.rig.surveying import survey

__all__ = ["Rig", "survey"]
