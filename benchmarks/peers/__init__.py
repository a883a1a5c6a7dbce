"""Peers that need environments of their own. Each is built at first use, and is no dependency of aqml."""

import os
import pickle
import subprocess
from pathlib import Path

_PEERS_DIRECTORY = Path(__file__).parent
# PennyLane 0.45 works with no later JAX. Qulacs and AutoGluon have no build for Python 3.14.
_PYTHON_313 = os.getenv("PEER_PYTHON", "3.13")
_ENVIRONMENTS = {
    "autogluon": (_PYTHON_313, "autogluon.tabular[catboost,lightgbm,xgboost]==1.6.*", "torch"),
    "catalyst": ("3.14", "pennylane-catalyst==0.15.*"),
    "jax": ("3.14", "pennylane==0.45.*", "jax==0.7.1"),
    "squlearn": (_PYTHON_313, "squlearn==0.12.*", "qulacs"),
    "tensorcircuit": ("3.14", "tensorcircuit-ng==1.11.*", "jax"),
}


def run_peer(name, **arguments):
    """Call `run` in with_NAME.py, on the cores that this process may use."""
    python, *packages = _ENVIRONMENTS[name]
    environment_directory = _PEERS_DIRECTORY.parents[1] / ".venv-peers" / name
    if not (environment_directory / "ready").exists():
        subprocess.run(
            ["uv", "venv", "--quiet", "--clear", "--python", python, environment_directory], check=True
        )
        subprocess.run(
            [
                "uv",
                "pip",
                "install",
                "--quiet",
                "--compile-bytecode",
                "--python",
                environment_directory,
                *packages,
            ],
            check=True,
        )
        (environment_directory / "ready").touch()
    program = (
        f"import pickle, sys; from benchmarks.peers.with_{name} import run; "
        "out, sys.stdout = sys.stdout.buffer, sys.stderr; pickle.dump(run(**pickle.load(sys.stdin.buffer)), out)"
    )
    process = subprocess.run(
        [environment_directory / "bin" / "python", "-c", program],
        input=pickle.dumps(arguments),
        stdout=subprocess.PIPE,
        cwd=_PEERS_DIRECTORY.parents[1],
        check=True,
    )
    return pickle.loads(process.stdout)
