"""Cases of `ndimage.correlate` and `gaussian_filter`."""

from collections.abc import Iterator

from .filtering import FilterCase


def cases() -> Iterator[FilterCase]:
    yield from ()
