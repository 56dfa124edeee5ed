"""The gemm family."""
