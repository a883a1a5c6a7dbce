"""Splits a PUB's outcomes into one result per row, and discards those of tiles that fail their check."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from aqml._utils.arrays import Floats, Mask
from aqml_server.broker.templates import WORD_BITS, Outcomes, count_words
from aqml_server.broker.tiling.check_statistics import CheckCounts, find_failed_qubits, fit_error_scale
from aqml_server.broker.tiling.manifests import PubManifest, TileGroupManifest
from aqml_server.store.measurements import ShotResult


class DecodedResults(NamedTuple):
    results: dict[str, ShotResult]
    faulty_qubits: set[int]  # physical


def decode_outcomes(pubs: Iterable[tuple[PubManifest, Outcomes]]) -> DecodedResults:
    decoded = DecodedResults({}, set())
    for manifest, outcomes in pubs:
        error_rates = np.array(manifest.readout_error_rates)
        if manifest.tiling is None:
            decoded.results.update(create_shot_results(manifest.keys, error_rates, outcomes))
            continue
        words = outcomes.reshape(len(outcomes), -1, count_words(len(error_rates)))
        first_bit = first_key = 0
        for group in manifest.tiling.groups:
            tile_count, qubit_count = np.shape(group.physical_qubits)
            bits = range(first_bit, first_bit + tile_count * qubit_count)
            _decode_group(
                group,
                manifest.keys[first_key : first_key + group.row_count],
                np.array([_extract_bits(words, start, qubit_count) for start in bits[::qubit_count]]),
                error_rates[bits].reshape(tile_count, qubit_count, 2),
                manifest.tiling.check_circuit_count,
                decoded,
            )
            first_bit, first_key = bits.stop, first_key + group.row_count
    return decoded


def create_shot_results(
    keys: list[str], readout_error_rates: Floats, outcomes: Outcomes
) -> dict[str, ShotResult]:
    return {key: ShotResult(row, readout_error_rates) for key, row in zip(keys, outcomes, strict=True)}


def _decode_group(
    group: TileGroupManifest,
    keys: list[str],
    words: Outcomes,
    error_rates: Floats,
    check_circuit_count: int,
    decoded: DecodedResults,
) -> None:
    """`words` is tiles × circuits × shots × words, and `error_rates` is tiles × qubits × 2."""
    is_failed: Mask = np.zeros(error_rates.shape[:2], dtype=bool)
    if check_circuit_count:
        counts = _count_check_outcomes(group, words[:, :check_circuit_count], error_rates)
        is_failed = find_failed_qubits(counts)
        error_scale = fit_error_scale(counts, ~is_failed.any(axis=1))
        # An attenuation equals a symmetric readout error, so the readout correction removes both.
        attenuation = np.exp(-error_scale * np.array(group.excess_decay_rates))
        error_rates = error_rates + ((1 - attenuation) * (1 - error_rates.sum(axis=2)) / 2)[..., None]
    for tile, physical_qubits in enumerate(group.physical_qubits):
        if is_failed[tile].any():
            failed_components = (qubits for qubits in group.components if is_failed[tile, qubits].any())
            decoded.faulty_qubits.update(physical_qubits[q] for qubits in failed_components for q in qubits)
        else:
            tile_keys = keys[tile :: len(words)]
            outcomes = words[tile].reshape(words.shape[1], -1)[check_circuit_count:][: len(tile_keys)]
            decoded.results.update(create_shot_results(tile_keys, error_rates[tile], outcomes))


def _count_check_outcomes(group: TileGroupManifest, words: Outcomes, error_rates: Floats) -> CheckCounts:
    tile_count, circuit_count, shots, _ = words.shape
    exact_values = np.array(group.check_values, dtype=float)
    row_count, qubit_count = exact_values.shape
    bits = np.unpackbits(words.astype("<u2").view(np.uint8), axis=3, count=qubit_count, bitorder="little")
    rows = (np.arange(tile_count)[:, None] + np.arange(circuit_count)) % row_count
    is_row = (rows[:, None, :] == np.arange(row_count)[:, None]).astype(float)  # tiles × rows × circuits
    shot_counts = shots * is_row.sum(axis=2, keepdims=True)
    return CheckCounts(
        is_row @ bits.sum(axis=2) / shot_counts,
        np.where(np.isnan(exact_values), 0, shot_counts),
        np.nan_to_num(exact_values),
        np.array(group.decay_rates)[:, None],
        error_rates[:, None],
    )


def _extract_bits(words: Outcomes, start: int, bit_count: int) -> Outcomes:
    """Return bits `start` to `start + bit_count` of each shot, moved to bit 0. The last axis is of words."""
    first, shift = divmod(start, WORD_BITS)
    last = first + count_words(bit_count)
    extracted: Outcomes = words[..., first:last] >> np.uint16(shift)
    if shift:
        following = words[..., first + 1 : last + 1]
        extracted[..., : following.shape[-1]] |= following << WORD_BITS - shift
    extracted[..., -1] &= (2 << (bit_count - 1) % WORD_BITS) - 1
    return extracted
