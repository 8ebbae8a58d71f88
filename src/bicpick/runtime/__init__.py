"""Threads, compiled kernels and progress."""
