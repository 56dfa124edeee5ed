"""The operations of `numba_gems.signal`."""

from numba_gems.core.op import Op

from . import convolve, numpy_resample, resample, spec

FFTCONVOLVE = Op(("in1", "in2"), spec.fftconvolve, convolve.plan, convolve.on_numpy)
CONVOLVE = Op(("in1", "in2"), spec.convolve, convolve.plan, convolve.on_numpy)
UPFIRDN = Op(("x", "h"), spec.upfirdn, resample.plan, numpy_resample.upfirdn)
