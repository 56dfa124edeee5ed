"""The filters of `scipy.ndimage`, with their signatures and results, for NumPy, CuPy and torch arrays."""

from .correlation import convolve, convolve1d, correlate, correlate1d
from .extrema import maximum_filter, maximum_filter1d, minimum_filter, minimum_filter1d
from .gaussian import gaussian_filter, gaussian_filter1d
from .uniform import uniform_filter, uniform_filter1d

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "maximum_filter",
    "maximum_filter1d",
    "minimum_filter",
    "minimum_filter1d",
    "uniform_filter",
    "uniform_filter1d",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # so that pickles name no internal module
