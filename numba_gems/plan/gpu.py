"""What planning needs to know about a GPU."""

from dataclasses import dataclass

Target = tuple[int, int] | tuple[int, int, str]


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    bytes_per_us: int = 3_000_000  # the memory's peak
    is_simulated: bool = False

    @property
    def target(self) -> Target:
        """Hopper's matrix instructions exist only in the variant sm_90a."""
        return (9, 0, "a") if self.capability == (9, 0) else self.capability


SIMULATOR = Gpu("simulator", (8, 0), 2, 163 * 1024, 50_000, is_simulated=True)
