"""Convolution and resampling from `scipy.signal`, with its signatures and results, for NumPy, CuPy and torch arrays."""

from .convolution import convolve, correlate, fftconvolve, upfirdn

__all__ = ["convolve", "correlate", "fftconvolve", "upfirdn"]

for _name in __all__:
    globals()[_name].__module__ = __name__  # so that pickles name no internal module
