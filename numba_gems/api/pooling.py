"""Max and average pooling, their gradients, and unpooling."""

from typing import Any

from numba_gems.core import checks
from numba_gems.ops.pool import plan_avg
from numba_gems.ops.pool import plan_max as plan
from numba_gems.reference import averaging as reference_averaging
from numba_gems.reference import pooling as reference
from numba_gems.runtime.dispatch import run
from numba_gems.runtime.operation import Operation

from .recording import recordable

_FORWARD = Operation(("input",), plan.max_pool, reference.max_pool)
_BACKWARD = Operation(
    ("grad_output", "input", "indices"), plan.max_pool_backward, reference.max_pool_backward, unread="input"
)
_UNPOOL = Operation(("input", "indices"), plan.max_unpool, reference.max_unpool)
_AVERAGE = Operation(("input",), plan_avg.avg_pool, reference_averaging.avg_pool)
_AVERAGE_BACKWARD = Operation(
    ("grad_output", "input"), plan_avg.avg_pool_backward, reference_averaging.avg_pool_backward, unread="input"
)


@recordable(1)
def max_pool(*arguments: Any) -> Any:
    return_indices, out = arguments[-4], arguments[-1]
    results = 1 if out is None else 1 + checks.flag("return_indices", return_indices)
    return run(_FORWARD, arguments[:1], arguments[1:-1], out, results)


@recordable(3)
def max_pool_backward(*arguments: Any) -> Any:
    return run(_BACKWARD, arguments[:3], arguments[3:-1], arguments[-1])


@recordable(2)
def max_unpool(*arguments: Any) -> Any:
    return run(_UNPOOL, arguments[:2], arguments[2:-1], arguments[-1])


@recordable(1)
def avg_pool(*arguments: Any) -> Any:
    return run(_AVERAGE, arguments[:1], arguments[1:-1], arguments[-1])


@recordable(2)
def avg_pool_backward(*arguments: Any) -> Any:
    return run(_AVERAGE_BACKWARD, arguments[:2], arguments[2:-1], arguments[-1])
