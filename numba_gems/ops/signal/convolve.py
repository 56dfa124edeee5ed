"""`convolve`, `correlate` and `fftconvolve`, by an FFT or as a direct correlation."""

import numpy as np

from numba_gems.core.array import Array
from numba_gems.core.program import Program
from numba_gems.ops.fft import numpy_fft
from numba_gems.ops.fft import plan as fft_plan
from numba_gems.ops.fft.problem import FftProblem, Line, OperandT, cropped, flipped

from .spec import ConvolveSpec


def _as_fft(spec: ConvolveSpec[OperandT], result: OperandT) -> FftProblem[OperandT]:
    source, filter = spec.in1, flipped(spec.in2) if spec.correlates else spec.in2
    for axis, (start, size) in enumerate(zip(spec.starts, result.shape, strict=True)):
        if axis not in spec.axes:
            source, filter = (cropped(a, axis, start, size) if a.shape[axis] > 1 else a for a in (source, filter))
    lines = tuple(Line(axis, spec.starts[axis]) for axis in spec.axes)
    return FftProblem(source, filter, result, lines, spec.value_type, conjugates_filter=spec.correlates)


def plan(program: Program, spec: ConvolveSpec[Array], result: Array) -> None:
    if result.size:
        fft_plan.launch(program, _as_fft(spec, result))


def on_numpy(spec: ConvolveSpec[np.ndarray], result: np.ndarray) -> None:
    if result.size:
        numpy_fft.convolve(_as_fft(spec, result))
