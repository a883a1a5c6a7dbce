"""Observables are Pauli words such as "ZIX", with one letter per qubit."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from aqml._utils.arrays import Floats
from aqml.circuit.circuit import Gate, Term

type Observables = tuple[str, ...]

_TO_Z_BASIS = {"X": ("ry", -np.pi / 2), "Y": ("rx", np.pi / 2)}


def create_pauli_word(n_qubits: int, letters: Mapping[int, str]) -> str:
    word = ["I"] * n_qubits
    for qubit, letter in letters.items():
        word[qubit] = letter
    return "".join(word)


def list_z_words(n_qubits: int) -> Observables:
    """Return Z on each qubit."""
    return tuple(create_pauli_word(n_qubits, {qubit: "Z"}) for qubit in range(n_qubits))


def list_pauli_words(n_qubits: int) -> Observables:
    """Return all words but the identity. The longest come first, so that they group into 3^n bases."""
    words = map("".join, itertools.product("XYZI", repeat=n_qubits))
    return tuple(sorted(words, key=lambda word: word.count("I")))[:-1]


def check_observables(observables: Observables, n_qubits: int) -> None:
    for index, word in enumerate(observables):
        if len(word) != n_qubits or word.strip("IXYZ"):
            raise ValueError(
                f"the observables do not match the circuit: observable {index} is not {n_qubits} letters of IXYZ"
            )


def encode_letters(observables: Observables, n_qubits: int) -> NDArray[np.bytes_]:
    """Return an array of observables × qubits, with one byte per letter."""
    return np.frombuffer("".join(observables).encode(), "S1").reshape(len(observables), n_qubits)


@functools.lru_cache(maxsize=256)
def group_by_basis(observables: Observables) -> Mapping[str, list[int]]:
    """Return the measurement bases, each with the positions of the observables read from it.

    Hardware runs the circuit once per basis.
    """
    groups: dict[str, list[int]] = {}
    for position, word in enumerate(observables):
        compatible = (
            basis
            for basis in groups
            if all("I" in (a, b) or a == b for a, b in zip(basis, word, strict=True))
        )
        basis = next(compatible, word)
        merged_basis = "".join(b if a == "I" else a for a, b in zip(basis, word, strict=True))
        groups[merged_basis] = [*groups.pop(basis, []), position]
    return groups


def create_basis_change(basis: str) -> list[Gate]:
    """Return the gates after which measuring Z measures `basis`."""
    rotations = [(qubit, *_TO_Z_BASIS[letter]) for qubit, letter in enumerate(basis) if letter in _TO_Z_BASIS]
    return [Gate(name, (qubit,), (Term(angle),)) for qubit, name, angle in rotations]


def compute_qubit_mask(word: str, letters: str) -> int:
    """Return the bits of the qubits where `word` has one of `letters`."""
    return sum(1 << bit for bit, letter in enumerate(reversed(word)) if letter in letters)


def compute_outcome_signs(observables: Observables, positions: list[int]) -> Floats:
    """Return the eigenvalue ±1 of each bit string, as outcomes × the observables at `positions`."""
    masks = [compute_qubit_mask(observables[position], "XYZ") for position in positions]
    outcomes = np.arange(2 ** len(observables[0]))
    return 1.0 - 2 * (np.bitwise_count(outcomes[:, None] & masks) % 2)
