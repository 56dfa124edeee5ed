"""Where a thread is, and how threads wait for and talk to each other."""

from collections.abc import Callable

from .arithmetic import i32
from .declare import Assembly, Body, ptx
from .emulation import WARP, ValueT, across_warp, lane, this_thread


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


def _shuffle(mode: str, letter: str) -> Callable[[Body], Assembly]:
    """`ptx` for a function of a value and a number that picks the lane. A 64-bit value goes as two words."""
    word = f"shfl.sync.{mode}.b32 {{0}}, {{1}}, $other, {0 if mode == 'up' else 31}, -1;"
    text = word.format("$result", "$value")
    if letter in "ld":
        halves = " ".join(word.format(half, half) for half in ("low", "high"))
        text = "{ .reg .b32 low, high; mov.b64 {low, high}, $value; " + halves + " mov.b64 $result, {low, high}; }"
    return ptx(text, result=letter, value=letter, other="r")


@_shuffle("up", "l")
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


@ptx("match.any.sync.b32 $result, $key, -1;", result="r", key="r")
def lanes_with(key: int) -> int:
    """The mask of the lanes that pass the same `key`."""
    return i32(sum(1 << number for number, other in enumerate(across_warp(key, list)) if other == key))


@ptx(
    "{ .reg .b32 below; mov.u32 below, %lanemask_lt; and.b32 below, below, $lanes; bfind.u32 $result, below; }",
    pure=True,
    result="r",
    lanes="r",
)
def nearest_lane_below(lanes: int) -> int:
    """Of those in the mask, or else -1."""
    return (lanes & (1 << lane()) - 1).bit_length() - 1


def _from_lane(value: ValueT, source: int) -> ValueT:
    return across_warp(value, list)[source % WARP]


def _exchanged(value: ValueT, distance: int) -> ValueT:
    return across_warp(value, list)[lane() ^ distance]


_LETTERS = {"int32": "r", "float32": "f", "float64": "d"}
FROM_LANE = {dtype: _shuffle("idx", letter)(_from_lane) for dtype, letter in _LETTERS.items()}
EXCHANGED = {dtype: _shuffle("bfly", letter)(_exchanged) for dtype, letter in _LETTERS.items()}
