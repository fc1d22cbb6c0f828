"""Kernels in C for float32 on a CPU. Each has a twin in torch, which runs wherever they cannot be built."""
