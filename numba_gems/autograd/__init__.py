"""Our operations as torch's custom ops, with their derivatives. Importing this registers them, and imports torch."""

from . import batching, conv, flops, gemm, pool, repeat, unfold  # noqa: F401
from .recording import record

__all__ = ["record"]
