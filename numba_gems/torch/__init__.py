"""numba_gems inside torch: autograd, unchanged models, and torch.compile."""

from numba_gems import autograd  # noqa: F401  (it registers the custom ops)

from .blocks import Routed
from .compiler import decompositions
from .enabling import enable, install, uninstall

__all__ = ["Routed", "decompositions", "enable", "install", "uninstall"]
