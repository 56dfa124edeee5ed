"""The direct convolution kernels. The other algorithms run on the kernels in `gemm`."""
