"""From sm_90, a block may start while the kernel before it still runs. It must not touch memory until that is done."""

from numba_gems.core.gpu import Feature
from numba_gems.core.params import Pointer, Span

from .arithmetic import unrolled
from .declare import device_function, if_supported, ptx
from .threads import block_index


@ptx(if_supported(Feature.DEPENDENT_LAUNCH, "griddepcontrol.wait; griddepcontrol.launch_dependents;", ""))
def griddep_wait() -> None:
    """A kernel that never calls this waits at its very start."""


@ptx(
    if_supported(
        Feature.DEPENDENT_LAUNCH,
        "{ .reg .pred p; setp.ne.b64 p, $value, 0x8000000000000000; @p griddepcontrol.wait; }"
        " griddepcontrol.launch_dependents;",
        "",
    ),
    value="l",
)
def griddep_wait_after(value: int) -> None:
    """For any `value` but -2**63, which is computed first. The assembler moves a plain wait above all arithmetic."""


@ptx("prefetch.global.L2 [$place];", place="l")
def _prefetch_line(place: Pointer) -> None:
    pass


@device_function
def prefetch(spans: tuple[Span, ...], thread: int, threads: int) -> None:
    """Into the L2 cache, which sees every write, so this need not wait. `threads` of each block take part."""
    for span in unrolled(len(spans)):
        for turn in unrolled(256 // threads):
            line = min(block_index(), 2**20) * 256 + turn * threads + thread
            if line < spans[span].lines:
                _prefetch_line(spans[span].start + line * 128)
