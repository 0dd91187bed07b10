"""What the messages of marker and task topics say."""

import json
import re
from typing import NamedTuple

from recoup.formats.bags.decoding import Fields
from recoup.formats.sheets.cells import word_key

_TEXT_KEYS = ("data", "name", "event", "text", "value", "state", "marker")
_MAX_TEXT = 2000


class Event(NamedTuple):
    """What a message said: text, a switch, a number, or (None) nothing but that it came."""

    log_ns: int
    value: str | bool | int | None
    detail: str = ""

    @property
    def words(self) -> tuple[str, str]:
        """Its first word as a name, without an `episode_` before it, and the rest as it stands."""
        first, *rest = re.split(r"[\s:,;]+", str(self.value).strip(), maxsplit=1)
        return marker_name(first), " ".join(filter(None, (*rest, self.detail)))


def event(message: Fields, log_ns: int) -> Event:
    """The event in a message of a marker or task topic. Text that is a JSON object is opened."""
    value = next((message[k] for k in _TEXT_KEYS if isinstance(message.get(k), str | int)), None)
    if isinstance(value, str) and value.startswith("{") and len(value) <= _MAX_TEXT:
        try:
            if (inner := event(json.loads(value), log_ns)).value is not None:
                return inner
        except (ValueError, RecursionError):
            pass
    detail = message.get("detail")
    return Event(
        log_ns,
        value[:_MAX_TEXT] if isinstance(value, str) else value,
        detail[:_MAX_TEXT] if isinstance(detail, str) else "",
    )


def marker_name(word: str) -> str:
    """One spelling for `START`, `Episode-start` and `start_episode`."""
    return word_key(word).removeprefix("episode_").removesuffix("_episode")


def latest_text(events: list[Event], before_ns: int | None = None) -> str | None:
    """The last text that was published, up to a time."""
    said = [
        (log_ns, value.strip())
        for log_ns, value, _ in events
        if isinstance(value, str) and value.strip() and (before_ns is None or log_ns < before_ns)
    ]
    return max(said)[1] if said else None
