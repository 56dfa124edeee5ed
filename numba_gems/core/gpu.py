"""What planning and compiling need to know about a GPU. No other file tests a compute capability."""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

Capability = tuple[int, int]

LINE_BYTES, SECTOR_BYTES = 128, 32  # of the caches
BANKS = 32  # of shared memory
REGISTERS_PER_SM = 65536
RESERVED_SHARED_BYTES = 1024  # by the driver, for each block; none before sm_80


class Feature(enum.Flag):
    """Instructions that only some generations have."""

    NONE = 0
    CP_ASYNC = enum.auto()
    MMA_SYNC = enum.auto()  # in the shapes that we use: m16n8k16 for 16-bit floats, m16n8k8 for tf32
    CVT_BF16 = enum.auto()
    MAX_NAN = enum.auto()
    MMA_F64_M16N8K8 = enum.auto()  # without it, float64 has only m8n8k4
    CVT_RN_TF32 = enum.auto()
    DEPENDENT_LAUNCH = enum.auto()  # programmatic dependent launch, and griddepcontrol
    WGMMA = enum.auto()  # with the TMA loads and the clusters that feed it


_SM80 = Feature.CP_ASYNC | Feature.MMA_SYNC | Feature.CVT_BF16 | Feature.MAX_NAN
_SM90 = _SM80 | Feature.MMA_F64_M16N8K8 | Feature.CVT_RN_TF32 | Feature.DEPENDENT_LAUNCH
_ARCH_SPECIFIC = Feature.WGMMA  # needs a target such as sm_90a, and no other capability inherits it


class ArchSpec(NamedTuple):
    """One generation of GPUs."""

    capability: Capability
    shared_bytes: int  # the most that one block may ask for
    features: Feature
    multiprocessors: int  # this and the next are those of its best-known GPU, for planning ahead of time
    bytes_per_us: int
    # The main loops whose 64x64 warp tiles, with 128 accumulators a thread, assemble without spills.
    large_warp_tiles: tuple[str, ...] = ()
    depthwise_strips: bool = False  # whether those kernels, with up to 7x7 filters in registers, do not spill
    mma_speedup: int = 2  # the peak rate of mma.sync on 16-bit floats, over that of float32 FMAs


ARCHS = (
    ArchSpec((7, 5), 64 * 1024, Feature.NONE, 40, 320_000, ("fma",)),
    ArchSpec((8, 0), 163 * 1024, _SM80, 108, 2_000_000, ("fma",), mma_speedup=16),
    ArchSpec((8, 6), 99 * 1024, _SM80, 82, 936_000),
    ArchSpec((8, 9), 99 * 1024, _SM80, 128, 1_008_000),
    ArchSpec((9, 0), 227 * 1024, _SM90 | Feature.WGMMA, 132, 3_350_000, ("fma", "mma"), True, mma_speedup=10),
    ArchSpec((10, 0), 227 * 1024, _SM90, 148, 8_000_000, depthwise_strips=True, mma_speedup=5),
    ArchSpec((12, 0), 99 * 1024, _SM90, 170, 1_792_000, depthwise_strips=True),
)


@functools.cache
def arch_of(capability: Capability) -> ArchSpec:
    """A capability without a row of its own takes the nearest earlier one."""
    arch = max((arch for arch in ARCHS if arch.capability <= capability), default=ARCHS[0])
    if arch.capability == capability:
        return arch
    return arch._replace(capability=capability, features=arch.features & ~_ARCH_SPECIFIC, large_warp_tiles=())


class Target(NamedTuple):
    """What a kernel is compiled for, and the instructions that it may use."""

    capability: Capability
    features: Feature

    @property
    def suffix(self) -> str:
        return "a" if self.features & _ARCH_SPECIFIC else ""

    @property
    def name(self) -> str:
        return "sm_{}{}{}".format(*self.capability, self.suffix)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Capability
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for; the driver knows it for GPUs without a row too
    bytes_per_us: int = 3_000_000  # the memory's peak
    is_simulated: bool = False

    @property
    def arch(self) -> ArchSpec:
        return arch_of(self.capability)

    @property
    def target(self) -> Target:
        return Target(self.capability, self.arch.features)

    def has(self, feature: Feature) -> bool:
        return feature in self.arch.features


SIMULATOR = Gpu("simulator", (8, 0), 2, arch_of((8, 0)).shared_bytes, 50_000, is_simulated=True)
