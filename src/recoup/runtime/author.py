"""Who is speaking, when a command is not told."""

import getpass
import os


def default_author() -> str:
    """`RECOUP_AUTHOR`, else the login name."""
    try:
        return os.environ.get("RECOUP_AUTHOR", "").strip() or getpass.getuser()
    except (OSError, KeyError):
        return "unknown"
