"""The package as users install it, outside the checkout."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import aqml
from tests import support
from tests.packaging.checkout import UV, copy_checkout, run_first_command

# `-m "not slow"` replaces the default `-m` expression, so these need both markers.
pytestmark = [pytest.mark.packaging, pytest.mark.slow]
SEARCH_SCRIPT = (
    f"import aqml; model = aqml.find_model({str(support.WINE)!r}, 'cultivar', n_trials=4, verbose=False)"
)


def run_command(*command, cwd, **variables):
    process = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def create_environment(directory, python, requirement):
    run_command(UV, "venv", "--python", python, "env", cwd=directory)
    run_command(
        UV,
        "pip",
        "install",
        "--python",
        "env",
        "-c",
        support.ROOT / "constraints.txt",
        requirement,
        cwd=directory,
    )
    return directory / "env" / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(UV, "build", "--out-dir", directory, cwd=support.ROOT)
    return next(directory.glob("*.whl"))


def test_source_distribution_excludes_user_files_in_the_checkout(tmp_path):
    copy_checkout(tmp_path)
    (tmp_path / "customers.csv").write_text("name\nAda\n")
    run_command(UV, "build", "--sdist", cwd=tmp_path)
    with tarfile.open(next(tmp_path.glob("dist/*.tar.gz"))) as archive:
        top_level_names = {Path(name).parts[1] for name in archive.getnames()}
    assert top_level_names == {"PKG-INFO", "README.md", "constraints.txt", "pyproject.toml", "sdk", "server"}


def test_server_install_runs_a_local_search(wheel, tmp_path):
    bin_directory = create_environment(tmp_path, sys.executable, f"aqml[server] @ {wheel.as_uri()}")
    output_words = run_command(
        bin_directory / "python",
        "-c",
        f"{SEARCH_SCRIPT}; print(model.test_score, aqml.__file__)",
        cwd=tmp_path,
    ).split()
    assert float(output_words[0]) > 0.9
    assert output_words[1].startswith(str(tmp_path))


def test_git_install_holds_every_committed_file_of_both_packages(tmp_path):
    url = f"aqml @ git+{support.ROOT.as_uri()}"
    run_command(
        UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", ".", url, cwd=tmp_path
    )
    committed = run_command("git", "ls-tree", "-r", "--name-only", "HEAD", "sdk", "server", cwd=support.ROOT)
    installed = [path for name in ("aqml", "aqml_server") for path in (tmp_path / name).rglob("*")]
    assert {str(path.relative_to(tmp_path)) for path in installed if path.is_file()} == {
        path.partition("/")[2] for path in committed.splitlines()
    }


def test_readme_first_command_installs_the_local_extra_and_searches_on_python_3_15(tmp_path):
    copy_checkout(tmp_path)
    process = run_first_command(tmp_path)
    assert process.returncode == 0, process.stderr
    assert "accuracy" in process.stdout
    assert aqml.load(tmp_path / "wine.aqml").test_score > 0.9
    installed = {path.name for path in tmp_path.glob(".venv-local/lib/python3.15/site-packages/*")}
    assert "numba" in installed
    assert not installed & {"pennylane", "ray", "torch"}

    script = Path(__file__).with_name("local_extra_session.py")
    run_command(tmp_path / ".venv-local" / "bin" / "python", script, cwd=tmp_path, PYTHONPATH="")


def test_base_install_searches_remotely_on_python_3_15(wheel, server, tmp_path):
    bin_directory = create_environment(tmp_path, "3.15", str(wheel))
    installed = run_command(UV, "pip", "freeze", "--python", "env", cwd=tmp_path).lower()
    assert not {line.partition("=")[0] for line in installed.split()} & {
        "ray",
        "torch",
        "numba",
        "pennylane",
        "scipy",
    }

    server_variables = {"AQML_SERVER": server.address, "AQML_TOKEN": server.token}
    run_command(
        bin_directory / "python",
        "-c",
        f"{SEARCH_SCRIPT}; model.save('m.aqml')",
        cwd=tmp_path,
        **server_variables,
    )
    lines = run_command(bin_directory / "aqml", "predict", "m.aqml", support.WINE, cwd=tmp_path).split()
    assert (lines[0], len(lines), lines[1]) == ("prediction", 179, "first")

    local_run = subprocess.run(
        [bin_directory / "python", "-c", SEARCH_SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert "MissingDependencyError" in local_run.stderr
    assert "[local]" in local_run.stderr
    assert "AQML_SERVER" in local_run.stderr


def test_pennylane_qiskit_extra_passes_the_device_contract(wheel, tmp_path):
    """It pins an older Qiskit, so constraints.txt does not hold for it."""
    run_command(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    packages = (
        f"aqml[server,pennylane-qiskit] @ {wheel.as_uri()}",
        "pytest",
        "pytest-xdist",
        "hypothesis",
        "psutil",
    )
    run_command(UV, "pip", "install", "--python", "env", *packages, cwd=tmp_path)
    contract = "tests/broker/test_device_contract.py", "-k", "pennylane and qiskit", "-n", "0", "-v"
    output = run_command(tmp_path / "env" / "bin" / "python", "-m", "pytest", *contract, cwd=support.ROOT)
    assert output.count("pennylane:qiskit.aer] PASSED") == 4
