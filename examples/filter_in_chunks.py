"""Filter and pool a large image in chunks with Dask. Only the chunks being worked on are ever on the GPU."""

import argparse
import contextlib

import dask.array as da
import numpy as np
from arrays import array_module, to_numpy
from skimage import data

import numba_gems

SOBEL = np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
FILTERS = np.stack([SOBEL, SOBEL.T, -SOBEL, -SOBEL.T])[:, None]
HALO = 2  # the filter reaches one pixel; two keep the pooling windows where they are in the whole image


def edges(image: np.ndarray, on_host: bool = False) -> np.ndarray:
    """The strongest edge in each 2 x 2 pixels."""
    xp = np if on_host else array_module()
    slopes = numba_gems.conv2d(xp.asarray(image)[None], xp.asarray(FILTERS), padding="same")
    return to_numpy(numba_gems.max_pool3d(slopes[None], (len(FILTERS), 2, 2))[0, 0])


def edges_without_halo(chunk: np.ndarray) -> np.ndarray:
    return edges(chunk)[HALO // 2 : -HALO // 2, HALO // 2 : -HALO // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="the image's side, a multiple of 512")
    parser.add_argument("--chunks", type=int, choices=[2, 4, 8, 16], default=4, help="along each side")
    parser.add_argument("--cluster", action="store_true", help="use worker processes instead of threads")
    options = parser.parse_args()

    image = np.tile(data.camera().astype(np.float32), [options.size // 512] * 2)
    side = len(image) // options.chunks
    chunks = da.from_array(image, side)
    pooled = chunks.map_overlap(edges_without_halo, HALO, 0, trim=False, chunks=(side // 2,) * 2, meta=image[:0, :0])
    with contextlib.ExitStack() as stack:
        if options.cluster:
            from dask.distributed import Client

            stack.enter_context(Client(n_workers=2, threads_per_worker=2, dashboard_address=None))
        result = pooled.compute(num_workers=4)
    print(f"{image.nbytes / 2**20:.0f} MiB in {chunks.npartitions} chunks on {array_module().__name__}")
    print("equals the unchunked result:", np.array_equal(result, edges(image, on_host=True)))


if __name__ == "__main__":
    main()
