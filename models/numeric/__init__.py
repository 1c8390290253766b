"""Compilation, SIMD vectors, arrays and random numbers. Nothing here learns."""
