"""A snapshot of an IBM device, simulated with its noise."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import qiskit
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors
from qiskit_ibm_runtime import fake_provider

from aqml._utils.arrays import Floats, Integers, split_rows
from aqml.errors import DeviceError
from aqml_server.broker.devices.base import CompiledCircuit, FreeDevice, QubitSamples
from aqml_server.broker.devices.native_circuit import NativeCircuit
from aqml_server.broker.devices.pauli_transfer import (
    Channel,
    compute_gate_matrix,
    compute_probabilities,
    count_live_qubits,
    create_rz_matrix,
    fuse_channels,
)
from aqml_server.broker.devices.qiskit_device import QiskitDevice, select_parameter_values

_MAX_AER_QUBITS = 20
_MAX_AER_ROWS = 200
# With more live qubits, a component is split into light cones if it can be.
_MAX_FAST_QUBITS = 6
# With more, Pauli transfer matrices are no faster than Aer.
_MAX_LIVE_QUBITS = 10
_MAX_CHUNK_BYTES = 8 << 20


@functools.cache
def list_snapshots() -> dict[str, Any]:
    classes = (getattr(fake_provider, name) for name in dir(fake_provider) if name.startswith("Fake"))
    return {
        backend_class.backend_name.removeprefix("fake_"): backend_class
        for backend_class in classes
        if getattr(backend_class, "props_filename", None)
    }


class FakeDevice(QiskitDevice, FreeDevice):
    """Each connected component is simulated alone or, where that is too slow, each light cone."""

    def __init__(self, snapshot: str, name: str | None = None) -> None:
        super().__init__(name or f"fake:{snapshot}", list_snapshots()[snapshot]())
        self._gate_matrices: dict[tuple[Any, ...], Floats] = {}
        self._get_simulation_plan = functools.lru_cache(maxsize=4)(self._plan_simulation)

    def sample_qubits(
        self, compiled: CompiledCircuit, angles: Floats, shots: int, rng: np.random.Generator
    ) -> Iterator[QubitSamples]:
        native, groups = self._get_simulation_plan(compiled)
        for clbits, channels in groups:
            if channels is None:
                yield from self._sample_with_aer(
                    native, clbits, compiled.readout_error_rates, angles, shots, rng
                )
                continue
            error_rates = {
                native.measured_qubits[clbit]: compiled.readout_error_rates[clbit] for clbit in clbits
            }
            state_size = 4 ** count_live_qubits([channel.qubits for channel in channels], list(error_rates))
            for rows in split_rows(len(angles), 8 * max(shots, 4 * state_size), _MAX_CHUNK_BYTES):
                probabilities = compute_probabilities(channels, angles[rows], error_rates)
                for clbit, bits in zip(clbits, _sample_bits(probabilities, shots, rng), strict=True):
                    yield rows, clbit, bits

    def _plan_simulation(
        self, compiled: CompiledCircuit
    ) -> tuple[NativeCircuit, list[tuple[list[int], list[Channel] | None]]]:
        """Return the groups of classical bits to sample jointly, each with its channels, or None for Aer."""
        native = NativeCircuit(compiled.native)
        convert_gate = functools.cache(functools.partial(self._convert_gate, native))

        def list_channels(clbits: list[int]) -> list[Channel] | None:
            if not _fits_pauli_transfer(native, clbits, _MAX_LIVE_QUBITS):
                return None
            return fuse_channels(map(convert_gate, native.find_light_cone(clbits)))

        return native, [
            (clbits, list_channels(clbits))
            for component in native.list_components()
            for clbits in self._split_component(native, component, compiled)
        ]

    def _split_component(
        self, native: NativeCircuit, clbits: list[int], compiled: CompiledCircuit
    ) -> list[list[int]]:
        """Return the groups of `clbits` to sample jointly."""
        if _fits_pauli_transfer(native, clbits):
            return [clbits]
        groups = compiled.template.split_qubits(clbits)
        slow_groups = [group for group in groups if not _fits_pauli_transfer(native, group)]
        if slow_groups and len(native.list_cone_qubits(clbits)) <= _MAX_AER_QUBITS:
            return [clbits]
        for group in slow_groups:
            if (qubit_count := len(native.list_cone_qubits(group))) > _MAX_AER_QUBITS:
                raise DeviceError(
                    f"On {self.name} this circuit spreads over {qubit_count} qubits, too many to simulate in "
                    f"memory. The limit for jointly measured qubits and their light cone is {_MAX_AER_QUBITS}."
                )
        return groups

    def _convert_gate(self, native: NativeCircuit, index: int) -> Channel:
        operation, qubits, _ = native.gates[index]
        if not operation.is_parameterized():
            if operation.name == "rz":
                return Channel(qubits, create_rz_matrix(float(operation.params[0])))
            if (key := (operation.name, qubits, *operation.params)) not in self._gate_matrices:
                self._gate_matrices[key] = compute_gate_matrix(self.target, operation, qubits)
            return Channel(qubits, self._gate_matrices[key])
        # Transpilation leaves every angle an affine function of the parameters.
        [expression] = operation.params
        offset = float(expression.bind(dict.fromkeys(expression.parameters, 0.0)))
        terms = [(p.index, float(np.real(expression.gradient(p)))) for p in expression.parameters]
        return Channel(qubits, None, offset, terms)

    def _sample_with_aer(
        self,
        native: NativeCircuit,
        clbits: list[int],
        readout_error_rates: Floats,
        angles: Floats,
        shots: int,
        rng: np.random.Generator,
    ) -> Iterator[QubitSamples]:
        qubits, circuit = native.extract_circuit(clbits)
        simulator = AerSimulator(noise_model=self.create_noise_model(qubits), max_parallel_threads=1)
        for rows in split_rows(len(angles), 1, _MAX_AER_ROWS):
            outcomes = _run_aer(
                simulator, circuit, select_parameter_values(circuit, angles[rows]), shots, rng
            )
            for index, clbit in enumerate(clbits):
                bits = outcomes >> index & 1
                yield rows, clbit, bits ^ (rng.random(bits.shape) < readout_error_rates[clbit][bits])

    def create_noise_model(self, qubits: list[int]) -> Any:
        """Return Aer's model of gate errors and relaxation on `qubits`, renumbered from 0."""
        target = qiskit.transpiler.Target(
            num_qubits=len(qubits), qubit_properties=[self.target.qubit_properties[qubit] for qubit in qubits]
        )
        for name in {"sx", "x", "cx", "cz", "ecr", "u2", "u3"} & set(self.target.operation_names):
            instructions = {
                tuple(map(qubits.index, qargs)): value
                for qargs, value in self.target[name].items()
                if set(qargs) <= set(qubits)
            }
            if instructions:
                target.add_instruction(self.target.operation_from_name(name), instructions)
        model = NoiseModel(basis_gates=[*target.operation_names, "rz", "u1"])
        for name, qargs, error in basic_device_gate_errors(target=target):
            model.add_quantum_error(error, name, qargs)
        return model


def split_components(circuit: Any) -> list[tuple[list[int], Any, list[int]]]:
    """Return the physical qubits, the circuit and the classical bits of each connected component."""
    native = NativeCircuit(circuit)
    return [(*native.extract_circuit(clbits), clbits) for clbits in native.list_components()]


def _fits_pauli_transfer(
    native: NativeCircuit, clbits: list[int], max_qubits: int = _MAX_FAST_QUBITS
) -> bool:
    if len(clbits) > max_qubits:
        return False
    gates = [native.gates[index] for index in native.find_light_cone(clbits)]
    measured_qubits = [native.measured_qubits[clbit] for clbit in clbits]
    return count_live_qubits([gate.qubits for gate in gates], measured_qubits) <= max_qubits and all(
        gate.operation.name == "rz" or not gate.operation.is_parameterized() for gate in gates
    )


def _sample_bits(probabilities: Floats, shots: int, rng: np.random.Generator) -> list[Any]:
    """Return rows × shots for each bit of an outcome, the least significant first."""
    row_count, outcome_count = probabilities.shape
    if outcome_count == 2:
        return [rng.random((row_count, shots), dtype=np.float32) < probabilities[:, 1:].astype(np.float32)]
    counts = rng.multinomial(shots, probabilities / probabilities.sum(axis=1, keepdims=True))
    outcomes = np.tile(np.arange(outcome_count, dtype=np.uint16), row_count).repeat(counts.ravel())
    outcomes = rng.permuted(outcomes.reshape(row_count, shots), axis=1)
    return [outcomes >> index & 1 for index in range(outcome_count.bit_length() - 1)]


def _run_aer(
    simulator: Any, circuit: Any, arguments: Floats, shots: int, rng: np.random.Generator
) -> Integers:
    run_options = {"shots": shots, "seed_simulator": int(rng.integers(2**31))}
    if circuit.parameters:
        job = simulator.run(
            circuit, parameter_binds=[dict(zip(circuit.parameters, arguments.T, strict=True))], **run_options
        )
    else:
        job = simulator.run([circuit] * len(arguments), **run_options)
    counts = [result.data.counts for result in job.result().results]
    # Shuffled, so that the shots of separate components are paired at random.
    return rng.permuted(
        [np.repeat([int(key, 16) for key in row], list(row.values())) for row in counts], axis=1
    )
