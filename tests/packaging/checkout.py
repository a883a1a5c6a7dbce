"""Runs the README's first command in a copy of the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests import support

UV = Path(sys.executable).with_name("uv")


def copy_checkout(directory):
    for name in ("examples", "scripts", "sdk", "server"):
        shutil.copytree(support.ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".python-version", "README.md", "constraints.txt", "pyproject.toml"):
        shutil.copy(support.ROOT / name, directory)


def run_first_command(directory, **variables):
    """Run it with Python 3.15 as `python3`, and with none of this environment's packages."""
    python = subprocess.check_output([UV, "python", "find", "3.15"], text=True).strip()
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")
    }
    return subprocess.run(
        ["sh", "-c", re.search("```sh\n(.*)", (directory / "README.md").read_text())[1]],
        cwd=directory,
        env=inherited | {"PATH": f"{Path(python).resolve().parent}:{os.defpath}"} | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
