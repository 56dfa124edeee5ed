"""`python -m benchmarks SUITE` times numba_gems beside its peers; docs/benchmarks.md gives the method."""
