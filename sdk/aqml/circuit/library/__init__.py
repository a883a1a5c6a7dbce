"""Embeddings, layers, the catalogue and descriptors. They need only NumPy."""
