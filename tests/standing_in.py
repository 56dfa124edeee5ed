"""Runs a call with the stand-ins of its launches, whatever is cached."""

import contextlib
import random
from dataclasses import replace
from unittest import mock

from numba_gems.runtime import dispatch, tuning


def alternatives(program):
    """The program with one launch replaced, for each stand-in of each launch."""
    for number, launch in enumerate(program.launches):
        for other in launch.stand_ins():
            yield replace(program, launches=[*program.launches[:number], other, *program.launches[number + 1 :]])


def with_alternatives(program, most=None, seed=0):
    """The program, its first alternative, and a sample of the others."""
    listed = list(alternatives(program))
    return [program, *listed[:1], *random.Random(seed).sample(listed[1:], len(listed[1:most]))]


@contextlib.contextmanager
def planned_as(program):
    with (
        mock.patch.object(tuning, "planned", lambda call: program),
        mock.patch.dict(dispatch.prepared_calls, clear=True),
    ):
        yield
