"""Oopsie-Data's validator, in its strict mode, accepts every episode of the export."""

import os
import subprocess
from pathlib import Path

root = Path(os.environ["RECOUP_EXPORTS"], "oopsie")
subprocess.run(["oopsie-data", "validate", "--path", root, "--json"], check=True)
