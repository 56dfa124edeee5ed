"""The linear filters of `ndimage`, which run on the kernels of convolution or by an FFT."""

from numba_gems.core.op import Op

from . import on_numpy, plan, spec

CORRELATE = Op(("input", "weights"), spec.correlate, plan.correlate, on_numpy.correlate)
CORRELATE1D = Op(("input", "weights"), spec.correlate1d, plan.correlate, on_numpy.correlate)
GAUSSIAN = Op(("input", "weights"), spec.gaussian, plan.gaussian, on_numpy.gaussian)
