"""The compiled CUDA engine: generated kernels and cuBLASLt, for CuPy arrays."""
