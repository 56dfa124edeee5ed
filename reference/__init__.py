"""What each operation means, in plain NumPy. The tests compare the kernels and the package's NumPy path with this.

Nothing here is fast, checks an argument or imports the package. Images are (batch, channels, *spatial), with any
number of spatial axes. Sums are in double precision; the package rounds them once, to the result's type.

Start with `window.py`: pooling, unfolding and convolution are a few lines each on top of it.
"""
