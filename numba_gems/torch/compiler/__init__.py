"""The torch.compile backend "numba_gems": Inductor, with our kernels where they are faster than what it would call."""

from collections.abc import Callable, Sequence

import torch

from .export import decompositions

__all__ = ["backend", "decompositions"]


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[object],
    mode: str | None = None,
    options: dict[str, object] | None = None,
) -> Callable[..., object]:
    from . import inductor, rewriting  # Inductor takes seconds to import

    passes = rewriting.spell_out_alphas, rewriting.rewrite
    return inductor.compile_graph(graph, list(example_inputs), mode or "default", options or {}, *passes)


def _reset() -> None:
    from . import inductor

    inductor.release_cuda_graphs()


backend.reset = _reset  # type: ignore[attr-defined]  # torch.compiler.reset() calls it
