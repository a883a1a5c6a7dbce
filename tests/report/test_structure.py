"""The report's steps, parameter counts and columns for each qubit, on the stored sample models."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aqml
from aqml.report.structure import find_qubit_columns, list_steps, render_qubit_columns
from tests import support
from tests.report.test_report import HTML_INJECTION, ParsedPage

CIRCUIT_MODELS = ["fidelity-kernel", "projected-kernel", "qnn", "wide-kernel-classifier"]


@functools.cache
def load_record(name):
    return aqml.load(Path(__file__).parents[1] / "stored" / f"format-2-{name}.aqml").record


@pytest.mark.parametrize("name", CIRCUIT_MODELS)
def test_a_qubit_lists_exactly_the_columns_that_change_its_angles(name):
    record = load_record(name)
    preprocessor, stage = record.pipeline.preprocessor, record.pipeline.stage
    values = record.schema.read(pd.read_csv(support.WINE).assign(minute=range(178)))[::9]
    rotations = [gate for gate in stage.circuit.gates if gate.angle]

    def compute_angles(rows):
        return stage.circuit.compute_angles(stage.circuit.encode(preprocessor(rows)), stage.weights)

    expected = [set() for _ in range(stage.n_qubits)]
    for column in range(values.shape[1]):
        changed = values.copy()
        changed[:, column] = values[::-1, column]
        for index in np.flatnonzero((compute_angles(changed) != compute_angles(values)).any(axis=0)):
            for qubit in rotations[index].wires:
                expected[qubit].add(column)
    assert list(map(set, find_qubit_columns(record))) == expected


@pytest.mark.parametrize("name", CIRCUIT_MODELS)
def test_steps_are_in_order_and_count_the_fitted_arrays(name):
    record = load_record(name)
    steps, pipeline = list_steps(record), record.pipeline
    positions = [step.position for step in steps]
    assert positions == sorted(positions, key=["Before", "Circuit", "After"].index)
    counts = {" ".join(step.description.split()[:3]): step.parameter_count for step in steps}
    assert counts["A linear map"] == pipeline.readout.coefficients.size + pipeline.readout.intercept.size
    assert counts.get("Project them linearly", 0) == getattr(pipeline.preprocessor.projection, "size", 0)
    circuit_count = steps[positions.index("Circuit")].parameter_count
    assert circuit_count + counts.get("Mix the features", 0) == len(pipeline.stage.weights)


def test_every_qubit_of_a_wide_model_is_listed_with_its_column_as_text():
    names = [f"{HTML_INJECTION} {index}" for index in range(150)]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 150)), columns=names)
    record = support.run_search(X, np.arange(30) % 2, n_trials=1, n_seeds=1, cv=2).record
    page = ParsedPage(render_qubit_columns(record))
    assert all(f"Qubit {index} {name} " in page.text for index, name in enumerate(names))
    assert "126 more qubits" in page.text
    assert not page.tags & {"script", "img"}
