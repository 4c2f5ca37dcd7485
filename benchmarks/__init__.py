"""Benchmarks of the real gateway. docs/performance.md describes the method."""
