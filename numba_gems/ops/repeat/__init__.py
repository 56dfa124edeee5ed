"""repeat_interleave. `runtime.counts` finds the size of its result where that depends on the counts."""

from numba_gems.core.op import Op

from . import on_numpy, plan, spec

REPEAT_EVENLY = Op(("input",), spec.repeat_evenly, plan.repeat, on_numpy.repeat)
REPEAT_BY_COUNTS = Op(("input", "repeats"), spec.repeat_by_counts, plan.repeat, on_numpy.repeat)
REPEAT_INDICES = Op(("repeats",), spec.repeat_indices, plan.repeat, on_numpy.repeat)
REPEAT_BACKWARD = Op(
    ("gradient", "repeats"),
    spec.repeat_backward,
    plan.repeat_backward,
    on_numpy.repeat_backward,
    optional=("repeats",),
)
SUM_COUNTS = Op(("repeats",), spec.SumCountsSpec, plan.sum_counts, lambda spec: None)  # the host sums its own
