"""The filters of `scipy.ndimage`, with their signatures and results, for NumPy, CuPy and torch arrays."""

__all__: list[str] = []

for _name in __all__:
    globals()[_name].__module__ = __name__  # so that pickles name no internal module
