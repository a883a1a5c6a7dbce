"""The manual's examples run, and its links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import support

PAGES = [support.ROOT / "README.md", *sorted(support.ROOT.glob("docs/*.md"))]


def extract_examples(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, language, id=f"{page.stem}-{language}")
        for page in PAGES
        for language in ("python", "sh")
        if extract_examples(page, language)
    ],
)
def test_examples_exit_successfully(page, language, tmp_path):
    (tmp_path / "examples").symlink_to(support.ROOT / "examples")
    # This already is the environment that scripts/run builds, and the test command that the README gives.
    code = re.sub(
        r"^scripts/run (--local |pytest.*)?", "", extract_examples(page, language), flags=re.MULTILINE
    )
    path_variable = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code]
    run = subprocess.run(
        command, cwd=tmp_path, env=os.environ | path_variable, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_link_targets_exist(page):
    for target, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_path = page.parent / target if target else page
        assert linked_path.exists()
        assert not heading or f"#-{heading}\n" in linked_path.read_text().lower().replace(" ", "-")
