"""Oopsie-Data's validator, in its strict mode, accepts every episode of the export."""

import json
import os
import subprocess
from importlib.metadata import version
from pathlib import Path

root = Path(os.environ["RECOUP_EXPORTS"], "oopsie")
ran = subprocess.run(["oopsie-data", "validate", "--path", root, "--json"], stdout=subprocess.PIPE)
result = json.loads(ran.stdout)
assert ran.returncode == 0 and result["passed"] == len(list(root.glob("*.h5"))) > 0, result
print(f"oopsie-data {version('oopsie-data-tools')} accepted {result['passed']} episodes.")
