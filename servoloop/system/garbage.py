"""Keeps Python's garbage collector out of the way, where its pauses would cost more than it frees."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_collection() -> Iterator[None]:
    """A full garbage collection can take longer than a tick."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def quick_imports() -> Iterator[None]:
    """Importing torch makes a great many objects that last, and the collector would search them again and again."""
    with no_collection():
        yield
        if not gc.get_freeze_count():  # What a program has frozen itself must stay so.
            gc.freeze()
            gc.unfreeze()  # Together, these move every object to the oldest generation, with no search.


def spare_last_collections() -> None:
    """For a process that is about to exit. Python would otherwise search all that is in use several more times."""
    gc.collect()  # So that a file which only garbage holds is still closed.
    gc.freeze()
