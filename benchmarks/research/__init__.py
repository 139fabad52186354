"""Researchers' own layers, losses and steps, beside the same in PyTorch and JAX."""
