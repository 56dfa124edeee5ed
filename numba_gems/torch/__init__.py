"""numba_gems inside torch: autograd, unchanged models, and torch.compile."""

from numba_gems import autograd  # noqa: F401  (it registers the custom ops)

from .compiler import decompositions
from .counters import Routed
from .routing import enable

__all__ = ["Routed", "decompositions", "enable"]
