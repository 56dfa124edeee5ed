"""Where a thread is, and how threads wait for and talk to each other."""

from .declare import ptx
from .emulation import across_warp, lane, this_thread


@ptx("mov.u32 $result, %tid.x;", pure=True, result="r")
def thread_index() -> int:
    return int(this_thread().thread_id)


@ptx("mov.u32 $result, %ctaid.x;", pure=True, result="r")
def block_index() -> int:
    return int(this_thread().blockIdx.x)


@ptx("mov.u32 $result, %nctaid.x;", pure=True, result="r")
def block_count() -> int:
    return int(this_thread().block.grid_size)


@ptx("bar.sync 0;")
def sync_block() -> None:
    this_thread().block.barrier.wait()


@ptx("bar.warp.sync -1;")
def sync_warp() -> None:
    across_warp(None, list)


@ptx(
    "{ .reg .b32 low, high; mov.b64 {low, high}, $value; shfl.sync.up.b32 low, low, $distance, 0, -1;"
    " shfl.sync.up.b32 high, high, $distance, 0, -1; mov.b64 $result, {low, high}; }",
    result="l",
    value="l",
    distance="r",
)
def from_lower_lane(value: int, distance: int) -> int:
    """The 64-bit `value` of the lane `distance` below, or the caller's own if there is none."""
    return int(across_warp(value, list)[lane() - distance if lane() >= distance else lane()])


@ptx(
    "{ .reg .pred p; setp.ne.u32 p, $condition, 0; vote.sync.ballot.b32 $result, p, -1; popc.b32 $result, $result; }",
    result="r",
    condition="r",
)
def count_lanes(condition: bool) -> int:
    """In how many lanes of the warp `condition` holds."""
    return int(across_warp(condition, sum))


@ptx(
    "{ .reg .pred p; .reg .b32 lanes, below; setp.ne.u32 p, $value, 0; vote.sync.ballot.b32 lanes, p, -1;"
    " mov.u32 below, %lanemask_lt; and.b32 lanes, lanes, below; setp.eq.u32 p, lanes, 0; bfind.u32 lanes, lanes;"
    " shfl.sync.idx.b32 $result, $value, lanes, 31, -1; @p mov.b32 $result, 0; }",
    result="r",
    value="r",
)
def from_nearest_lower_lane(value: int) -> int:
    """The `value` of the nearest lane below that has one other than zero, or else zero."""
    return next((int(other) for other in across_warp(value, list)[: lane()][::-1] if other), 0)
