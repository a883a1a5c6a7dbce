from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from squlearn import Executor
from squlearn.encoding_circuit import QiskitEncodingCircuit
from squlearn.kernel import FidelityKernel, ProjectedQuantumKernel

from benchmarks.timing import measure_min_seconds


def run(kind, gates, rows):
    """A gate is a name, wires, and no angle, a number, or the position of a feature. Gives seconds and the matrix."""
    features, circuit = ParameterVector("x", rows.shape[1]), QuantumCircuit(rows.shape[1])
    for name, wires, angle in gates:
        angles = [] if angle is None else [features[angle] if isinstance(angle, int) else angle]
        getattr(circuit, name)(*angles, *wires)
    kernel_options = (
        {"measurement": "XYZ", "outer_kernel": "gaussian", "gamma": 1.0} if kind == "projected" else {}
    )
    matrices = []

    def evaluate_kernel():  # a new kernel each time, as a kernel caches its results
        kernel_class = ProjectedQuantumKernel if kind == "projected" else FidelityKernel
        matrices[:] = [
            kernel_class(QiskitEncodingCircuit(circuit), Executor("qulacs"), **kernel_options).evaluate(rows)
        ]

    return measure_min_seconds(evaluate_kernel), matrices[0]
