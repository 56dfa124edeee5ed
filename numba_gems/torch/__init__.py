"""numba_gems inside torch: autograd, unchanged models, and torch.compile."""

from numba_gems.autograd import recording  # noqa: F401  (it registers the custom ops)

from .compiler import decompositions
from .counters import Routed
from .routing import enable

__all__ = ["Routed", "decompositions", "enable"]
