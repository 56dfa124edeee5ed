"""unfold, which lays every window of an image out as a column, and fold, which adds such columns back."""

from numba_gems.core.op import Op

from . import on_numpy, plan, spec

UNFOLD = Op(("input",), spec.unfold, plan.unfold, on_numpy.unfold, reads_conjugates=True)
FOLD = Op(("input",), spec.fold, plan.fold, on_numpy.fold, reads_conjugates=True)
