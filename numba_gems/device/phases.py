"""Several phases in one launch: no job begins before all jobs of the earlier phases have ended.

A barrier of the whole grid would need all blocks to be resident. Here blocks draw the jobs in order from a counter,
so a block only ever waits for jobs that running blocks hold.
"""

from numba_gems.core.params import Pointer

from .declare import device_function, ptx
from .memory import shared_memory
from .threads import sync_block, thread_index

COUNTERS = 2  # int32 words that must begin at zero: the jobs drawn, and those ended
SHARED_BYTES = 4


@ptx("atom.acq_rel.gpu.global.add.s32 $result, [$counter], 1;", result="r", counter="l")
def _increment(counter: Pointer) -> int:
    """Gives the count before. The simulator runs one block at a time, and so needs no lock."""
    counter[0] += 1
    return int(counter[0]) - 1


@ptx("ld.acquire.gpu.global.s32 $result, [$counter];", result="r", counter="l")
def _acquire(counter: Pointer) -> int:
    return int(counter[0])


@device_function
def begin_job(counters: Pointer, phases: int, jobs: int) -> tuple[int, int]:
    """The phase of the block's next job, and which of its `jobs` that is. Once none is left, a phase past the last."""
    drawn = shared_memory("int32")
    if thread_index() == 0:
        drawn[0] = number = _increment(counters)
        while number < phases * jobs and _acquire(counters + 1) < number - number % jobs:
            pass
    sync_block()
    return drawn[0] // jobs, drawn[0] % jobs


@device_function
def end_job(counters: Pointer) -> None:
    sync_block()
    if thread_index() == 0:
        _increment(counters + 1)
