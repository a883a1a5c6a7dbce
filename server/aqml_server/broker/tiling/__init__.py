"""Runs many bound circuits side by side in one, on disjoint groups of qubits."""
