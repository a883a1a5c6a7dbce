"""A family whose package is missing is left out with a note, unless the user asked for it."""

import pytest

import aqml
from aqml_server.families import get_families
from tests import support

X, Y = support.load_iris()
HINT = "pip install aqml_missing_package"


def make_unavailable(monkeypatch, family_name):
    monkeypatch.setattr(get_families()[family_name], "required_packages", ("numpy", "aqml_missing_package"))


def test_a_search_names_the_family_that_it_left_out(monkeypatch):
    make_unavailable(monkeypatch, "wide_kernel")
    model = support.run_search(X, Y, n_trials=1, cv=2, n_seeds=1)
    assert model.family != "wide_kernel"
    assert sum("left out the family 'wide_kernel'" in note and HINT in note for note in model.notes) == 1


@pytest.mark.parametrize(
    ("family_name", "options"),
    [
        ("qnn", {"y": Y, "families": ["qnn", "reservoir"]}),
        ("paper", {"task": "anomaly", "recipe": "paper"}),
    ],
)
def test_a_requested_family_raises(family_name, options, monkeypatch):
    make_unavailable(monkeypatch, family_name)
    with pytest.raises(aqml.MissingDependencyError, match=HINT):
        support.create_adapter(X, **options)
