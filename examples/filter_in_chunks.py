"""Filter and pool a large image in chunks with Dask. Only the chunks being worked on are ever on the GPU."""

import argparse
import contextlib

import dask.array as da
import numpy as np
from arrays import array_module, to_numpy
from skimage import data

import numba_gems
from numba_gems import ndimage

SIGMA, RADIUS = 1.5, 5
SOBEL = np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
HALO = RADIUS + 1  # what the two filters reach together; being even, it keeps the pooling windows in their places


def edges(image: np.ndarray) -> np.ndarray:
    """The strongest edge in each 2 x 2 pixels. The filters reflect the image at its ends."""
    xp = array_module()
    smooth = ndimage.gaussian_filter(xp.asarray(image), SIGMA, output=np.float32, radius=RADIUS)
    strength = xp.hypot(ndimage.correlate(smooth, SOBEL), ndimage.correlate(smooth, SOBEL.T))
    return to_numpy(numba_gems.max_pool2d(strength[None], 2)[0])


def edges_without_halo(chunk: np.ndarray) -> np.ndarray:
    return edges(chunk)[HALO // 2 : -HALO // 2, HALO // 2 : -HALO // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="the image's side, a multiple of 512")
    parser.add_argument("--chunks", type=int, choices=[2, 4, 8, 16], default=4, help="along each side")
    parser.add_argument("--cluster", action="store_true", help="use worker processes instead of threads")
    options = parser.parse_args()

    image = np.tile(data.camera(), [options.size // 512] * 2)
    side = len(image) // options.chunks
    chunks = da.from_array(image, side)
    result_like = {"chunks": (side // 2,) * 2, "meta": np.empty((0, 0), np.float32)}
    pooled = chunks.map_overlap(edges_without_halo, HALO, "reflect", trim=False, **result_like)
    with contextlib.ExitStack() as stack:
        if options.cluster:
            from dask.distributed import Client

            stack.enter_context(Client(n_workers=2, threads_per_worker=2, dashboard_address=None))
        result = pooled.compute(num_workers=4)
    print(f"{image.shape} in {chunks.npartitions} chunks on {array_module().__name__}")
    # Arrays of other sizes may be summed in another order.
    print("equals the unchunked result:", np.allclose(result, edges(image), rtol=0, atol=1e-3))


if __name__ == "__main__":
    main()
