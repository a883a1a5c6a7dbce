"""How a circuit's inputs are computed from a row's features."""

from typing import Any, Literal, NamedTuple

import numpy as np


class Expression(NamedTuple):
    """`product` and `arccos` give one input. The others give one per rotation of a state preparation.

    `amplitudes` prepares (1, features, 0, …), `state` prepares (features, 0, …), and `complex_state` reads
    its features as real and imaginary parts in turn.
    """

    kind: Literal["product", "arccos", "amplitudes", "state", "complex_state"]
    features: tuple[int, ...]

    @property
    def width(self) -> int:
        match self.kind:
            case "amplitudes":
                return (1 << count_state_qubits(len(self.features) + 1)) - 1
            case "state":
                return (1 << count_state_qubits(len(self.features))) - 1
            case "complex_state":
                return (2 << count_state_qubits((len(self.features) + 1) // 2)) - 2
        return 1

    def evaluate(self, features: Any, xp: Any = np) -> Any:
        """`xp` is the array library. With torch, gradients reach the features."""
        selected = features[:, list(self.features)]
        if self.kind == "amplitudes":
            # The leading constant keeps the zero row valid, and gives x, −x and 100x distinct states.
            selected = xp.hstack([xp.ones((len(selected), 1), dtype=xp.float64), selected])
        if self.kind in ("amplitudes", "state"):
            return _compute_tree_angles(_pad_columns(selected, self.width + 1, xp), xp)
        if self.kind == "complex_state":
            parts = _pad_columns(selected, self.width + 2, xp)
            real, imaginary = parts[:, 0::2], parts[:, 1::2]
            moduli, phases = xp.hypot(real, imaginary), xp.atan2(imaginary, real)
            return xp.hstack([_compute_tree_angles(moduli, xp), _compute_phase_angles(phases, xp)])
        product = selected.prod(1)[:, None] if len(self.features) != 1 else selected
        return xp.acos(product.clip(-1, 1)) if self.kind == "arccos" else product


def create_plain_inputs(n_features: int) -> tuple[Expression, ...]:
    return tuple(Expression("product", (feature,)) for feature in range(n_features))


def compute_gray_code(index: int) -> int:
    return index ^ (index >> 1)


def count_state_qubits(amplitude_count: int) -> int:
    return max(1, (amplitude_count - 1).bit_length())


def _pad_columns(columns: Any, size: int, xp: Any) -> Any:
    return xp.hstack([columns, xp.zeros((len(columns), size - columns.shape[1]), dtype=xp.float64)])


def _compute_tree_angles(amplitudes: Any, xp: Any) -> Any:
    """Return the RY angles, root first, that prepare each row of real `amplitudes`, normalised."""
    levels = []
    while amplitudes.shape[1] > 1:
        zeros, ones = amplitudes[:, 0::2], amplitudes[:, 1::2]
        levels.append(_demultiplex_angles(2 * xp.atan2(ones, zeros), xp))
        amplitudes = xp.hypot(zeros, ones)
    return xp.hstack(levels[::-1])


def _compute_phase_angles(phases: Any, xp: Any) -> Any:
    """Return the RZ angles, root first, that give the basis states `phases`, up to a global one."""
    levels = []
    while phases.shape[1] > 1:
        zeros, ones = phases[:, 0::2], phases[:, 1::2]
        levels.append(_demultiplex_angles(ones - zeros, xp))
        phases = (zeros + ones) / 2
    return xp.hstack(levels[::-1])


def _demultiplex_angles(branch_angles: Any, xp: Any) -> Any:
    """Between the rotations of one level of a tree, CNOTs flip the sign of the angle on some branches."""
    branches = np.arange(branch_angles.shape[1])
    flips = np.bitwise_count(branches[:, None] & [compute_gray_code(step) for step in branches.tolist()]) % 2
    return branch_angles @ xp.asarray(1.0 - 2 * flips) / len(branches)
