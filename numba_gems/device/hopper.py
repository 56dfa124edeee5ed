"""Hopper's barriers, TMA and wgmma. The simulator runs none of these."""

import functools

from numba_gems.core.dtypes import HALF_FLOATS, MMA_TYPES, TABLE

from .declare import Assembly, instruction

mbarrier_init = instruction("mbarrier.init.shared::cta.b64 [$barrier], $count;", barrier="r", count="r")
fence_mbarrier_init = instruction("fence.mbarrier_init.release.cluster;")
mbarrier_expect_tx = instruction(
    "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$barrier], $size;", barrier="r", size="r"
)
mbarrier_arrive = instruction("mbarrier.arrive.shared::cta.b64 _, [$barrier];", barrier="r")
mbarrier_arrive_in_cluster = instruction(
    "{ .reg .b32 t; mapa.shared::cluster.u32 t, $barrier, $rank; mbarrier.arrive.shared::cluster.b64 _, [t]; }",
    barrier="r",
    rank="r",
)
mbarrier_wait = instruction(
    "{ .reg .pred p; WAIT: mbarrier.try_wait.parity.shared::cta.b64 p, [$barrier], $phase; @!p bra WAIT; }",
    barrier="r",
    phase="r",
)
sync_cluster = instruction("barrier.cluster.arrive.relaxed; barrier.cluster.wait;")
named_barrier_sync = instruction("bar.sync $name, $count;", name="r", count="r")
named_barrier_arrive = instruction("bar.arrive $name, $count;", name="r", count="r")

warp_index = instruction(  # by way of a shuffle, so that the assembler knows it to be the same in all lanes
    "{ .reg .b32 t; mov.u32 t, %tid.x; shr.u32 t, t, 5; shfl.sync.idx.b32 $result, t, 0, 31, -1; }", result="r"
)
# Not pure, so that an epilogue's addresses are not computed early and then held, or spilled, through the main loop.
late_thread_index = instruction("mov.u32 $result, %tid.x;", result="r")
elect_one = instruction("{ .reg .pred p; elect.sync _|p, -1; selp.b32 $result, 1, 0, p; }", result="r")

tensor_map = instruction(
    "{ .reg .b64 t; mov.b64 t, tensor_maps; cvta.param.u64 t, t; mad.wide.u32 $result, $number, 128, t; }",
    pure=True,
    result="l",
    number="r",
)
prefetch_tensor_map = instruction("prefetch.tensormap [$map];", map="l")
fence_proxy_async = instruction("fence.proxy.async.shared::cta;")
tma_store = instruction(
    "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [$map, $at], [$source];", map="l", at="r3", source="r"
)
tma_store_commit = instruction("cp.async.bulk.commit_group;")
tma_store_wait_read = instruction("cp.async.bulk.wait_group.read 0;")


@functools.cache
def tma_loader(rank: int, to_both_blocks: bool) -> Assembly:
    """With a `rank`, in im2col mode: `at` is then a channel and a window's corner, and `tap` an offset from it."""
    mode = f"{rank + 2}d.shared::cluster.global.im2col" if rank else "3d.shared::cluster.global"
    offsets = [f"t{axis}" for axis in range(rank)]
    text = "{ .reg .b16 t<3>, both; mov.b16 both, 3;"
    text += "".join(f" cvt.u16.u32 {name}, $tap{axis};" for axis, name in enumerate(offsets))
    text += f" cp.async.bulk.tensor.{mode}.mbarrier::complete_tx::bytes{'.multicast::cluster' * to_both_blocks}"
    text += (
        " [$target], [$map, $at], [$barrier]" + f", {{{', '.join(offsets)}}}" * bool(rank) + ", both" * to_both_blocks
    )
    return instruction(
        text + "; }", target="r", map="l", at=f"r{max(rank, 1) + 2}", tap=f"r{max(rank, 1)}", barrier="r"
    )


wgmma_fence = instruction("wgmma.fence.sync.aligned;")
wgmma_commit = instruction("wgmma.commit_group.sync.aligned;")
wgmma_wait_all_but_last = instruction("wgmma.wait_group.sync.aligned 1;")


@functools.cache
def wgmma_waiter(sums: int) -> Assembly:
    """Names the registers, so that the compiler does not read them before the wait."""
    return instruction("wgmma.wait_group.sync.aligned 0;", sums=f"+f{sums}")


def _descriptor_high_word(span: int) -> int:
    """The swizzle, and the bytes of 8 rows over 16."""
    return {128: 1, 64: 2, 32: 3}[span] << 30 | span // 2


@functools.cache
def wgmma_async(dtype: str, columns: int, *operands: tuple[int, bool]) -> Assembly:
    """`sums = left @ right.T + (sums if keep else 0)` for 64 rows and 32 bytes of K.

    Each operand is described by the bytes of its swizzled rows and by whether it is transposed. Its argument is
    the low word of a matrix descriptor: the address over 16, and above it the distance between boxes.
    """
    mma = MMA_TYPES[dtype]
    shape = f"k{mma.k}.{mma.accumulator}.{mma.operand}.{mma.operand}"
    left, right = (_descriptor_high_word(span) for span, _ in operands)
    transposes = "".join(f", {int(transposed)}" for _, transposed in operands) * (dtype in HALF_FLOATS)
    return instruction(
        f"{{ .reg .pred p; .reg .b64 a, b; setp.ne.u32 p, $keep, 0; mov.b64 a, {{$left, {left}}};"
        f" mov.b64 b, {{$right, {right}}};"
        f" wgmma.mma_async.sync.aligned.m64n{columns}{shape} $sums, a, b, p, 1, 1{transposes}; }}",
        sums=f"+f{columns // 2}",
        left="r",
        right="r",
        keep="r",
    )


@functools.cache
def wgmma_from_registers(dtype: str, columns: int, span: int, transposed: bool) -> Assembly:
    """`wgmma_async` of 16-bit floats, whose left operand is a fragment as for mma.sync."""
    operand = MMA_TYPES[dtype].operand
    return instruction(
        f"{{ .reg .pred p; .reg .b64 b; setp.ne.u32 p, $keep, 0; mov.b64 b, {{$right, {_descriptor_high_word(span)}}};"
        f" wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{operand}.{operand} $sums, $left, b, p, 1, 1,"
        f" {int(transposed)}; }}",
        sums=f"+f{columns // 2}",
        left="r4",
        right="r",
        keep="r",
    )


STMATRIX = {
    transposed: instruction(
        f"stmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16 [$row], $words;", row="r", words="r4"
    )
    for transposed in (False, True)
}
UNPACK = {
    dtype: instruction(
        f"{{ .reg .b16 low, high; mov.b32 {{low, high}}, $word;"
        f" cvt.f32.{TABLE[dtype].ptx} $pair0, low; cvt.f32.{TABLE[dtype].ptx} $pair1, high; }}",
        pure=True,
        pair="=f2",
        word="r",
    )
    for dtype in HALF_FLOATS
}
