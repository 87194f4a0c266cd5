"""Memory that a child process can share."""

import os
import tempfile


def memory_file(name: str) -> int:
    """The descriptor of an empty file that is in no folder, and that goes when the last process closes it.

    On Linux no disk is behind it, so a write to it never waits for one. `name` is only for debuggers.
    """
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    with tempfile.TemporaryFile(prefix=name) as file:
        return os.dup(file.fileno())
