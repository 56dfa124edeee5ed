"""Max and average pooling, their gradients, unpooling, and SciPy's filters of extrema and means."""

from dataclasses import replace

from numba_gems.core.op import Op

from . import filter_spec, numpy_filters, on_numpy, plan_avg, plan_filters, plan_max, plan_unpool, spec

MAX_POOL = Op(("input",), spec.max_pool, plan_max.max_pool, on_numpy.max_pool)
MAX_POOL_BACKWARD = Op(
    ("grad_output", "input", "indices"),
    spec.max_pool_backward,
    plan_max.max_pool_backward,
    on_numpy.max_pool_backward,
    unread="input",
)
ADAPTIVE_MAX_POOL = Op(("input",), spec.adaptive_max_pool, plan_max.adaptive_max_pool, on_numpy.adaptive_max_pool)
ADAPTIVE_MAX_POOL_BACKWARD = Op(
    ("grad_output", "input", "indices"),
    spec.adaptive_max_pool_backward,
    plan_max.adaptive_max_pool_backward,
    on_numpy.adaptive_max_pool_backward,
    unread="input",
)
MAX_UNPOOL = Op(("input", "indices"), spec.max_unpool, plan_unpool.max_unpool, on_numpy.max_unpool)
AVG_POOL = Op(("input",), spec.avg_pool, plan_avg.avg_pool, on_numpy.avg_pool, reads_conjugates=True)
AVG_POOL_BACKWARD = Op(
    ("grad_output", "input"),
    spec.avg_pool_backward,
    plan_avg.avg_pool_backward,
    on_numpy.avg_pool_backward,
    unread="input",
    reads_conjugates=True,
)
ADAPTIVE_AVG_POOL = replace(AVG_POOL, parse=spec.adaptive_avg_pool)
ADAPTIVE_AVG_POOL_BACKWARD = replace(AVG_POOL_BACKWARD, parse=spec.adaptive_avg_pool_backward)
BOX_FILTER = Op(("input",), filter_spec.box_filter, plan_filters.box_filter, numpy_filters.box_filter)
BOX_FILTER_1D = replace(BOX_FILTER, parse=filter_spec.box_filter_1d)
FOOTPRINT_FILTER = Op(
    ("input", "footprint"), filter_spec.footprint_filter, plan_filters.footprint_filter, numpy_filters.footprint_filter
)
