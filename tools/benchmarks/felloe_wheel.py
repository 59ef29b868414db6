"""Builds felloe's repaired CPU wheel, installs it beside its peers, and runs felloe_speed.py there."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        out, venv = Path(folder, "out"), Path(folder, "venv")
        build = [sys.executable, "-m", "wheelyard", "build", "--with=cpu", f"--out={out}"]
        subprocess.run(build, cwd=HERE.parent.parent, stdout=sys.stderr, check=True)
        wheel = out / json.loads((out / "report.json").read_text())["targets"][0]["wheel"]
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
        subprocess.run([*uv, "pip", "install", "--python", venv, wheel, "numpy", "torch"], check=True)
        # Overrides of OpenBLAS's choice of kernel would slow NumPy, and flatter felloe.
        env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        return subprocess.run(
            [venv / "bin/python", HERE / "felloe_speed.py", *sys.argv[1:]], env=env
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
