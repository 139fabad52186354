"""The compiled CPU engine: vector code from LLVM, for NumPy arrays."""
