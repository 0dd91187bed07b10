"""Driving a recorder from another process, through files in the store's `console/` folder.

The recorder holds a lock and rewrites `state.json` a few times a second. A command is one small
file in `commands/`, and its reply appears in the state.
"""

from recoup.collect.console.client import Console
from recoup.collect.console.messages import ConsoleState, Reply

__all__ = ["Console", "ConsoleState", "Reply"]
