"""Pool a photograph, unpool it, and save the three pictures side by side. Runs on a GPU if CuPy finds one."""

import argparse

import numpy as np
from arrays import array_module, to_numpy
from skimage import data, io

import numba_gems

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="pool_and_unpool.png", help="the file to write")
path = parser.parse_args().picture

photograph = array_module().asarray(data.astronaut())  # (height, width, colour), uint8
pooled, indices = numba_gems.max_pool2d_with_indices(photograph, 3, 2, 1, data_format="channels_last")
unpooled = numba_gems.max_unpool2d(pooled, indices, 3, 2, 1, photograph.shape, data_format="channels_last")
enlarged = numba_gems.repeat_interleave(numba_gems.repeat_interleave(pooled, 2, 0), 2, 1)

io.imsave(path, np.hstack([to_numpy(picture) for picture in (photograph, enlarged, unpooled)]))
print(f"pooled {photograph.shape} to {pooled.shape} on {type(pooled).__module__}; wrote {path}")
