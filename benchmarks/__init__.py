"""xpmlp beside scikit-learn, PyTorch and JAX. See `python -m benchmarks --help`."""
