"""Plans the three passes of convolution, as products or on the direct kernels."""
