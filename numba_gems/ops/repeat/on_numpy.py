"""repeat_interleave of arrays on the host."""

import numpy as np

from . import numpy_repeat
from .spec import RepeatBackwardSpec, RepeatSpec


def repeat(spec: RepeatSpec[np.ndarray], result: np.ndarray) -> None:
    numpy_repeat.repeat(None if spec.gives_indices else spec.input, spec.counts, spec.axis, result)


def repeat_backward(spec: RepeatBackwardSpec[np.ndarray], result: np.ndarray) -> None:
    numpy_repeat.sum_repeats(spec.grad_output, spec.counts, result)
