"""The import rules that import-linter's contracts cannot express."""

import graphlib
import subprocess
import sys

import grimp
import pytest


def test_module_graph_is_acyclic():
    """Unlike the acyclic_siblings contract, this covers a package's __init__, and both packages together."""
    graph = grimp.build_graph("aqml", "aqml_server", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


@pytest.mark.parametrize(
    ("statement", "deferred_modules"),
    [
        ("import aqml", {"numpy", "pandas", "grpc"}),
        # The local service starts before these load, so that the two processes load in parallel.
        ("from aqml import find_model", {"numpy", "pandas", "grpc"}),
        ("import aqml.cli", {"numpy", "pandas", "grpc"}),
        ("from aqml import load", {"grpc", "torch", "sklearn", "aqml_server"}),
        # These two are the path to a local search's first trial.
        ("import aqml_server.service.local_server", {"pandas", "scipy", "numba", "optuna", "alembic"}),
        (
            "import aqml_server.service.processes.driver, aqml_server.families as f; f.get_families()",
            {"sklearn", "scipy.stats", "torch", "pennylane", "ray", "dimod", "qiskit", "grpc", "sqlalchemy"},
        ),
    ],
)
def test_import_defers_slow_libraries(statement, deferred_modules):
    script = f"import sys; {statement}; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not deferred_modules & set(process.stdout.split())
