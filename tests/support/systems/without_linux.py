"""Takes from this process what only Linux has. The sitecustomize.py of each imitated system starts with it."""

import ctypes
import fcntl
import os
import select
import sys

ONLY_ON_LINUX = ("memfd_create", "eventfd", "pidfd_", "sched_get", "sched_set", "sched_param", "pipe2")


def remove(module, *prefixes):
    for name in [name for name in dir(module) if name.startswith(prefixes)]:
        delattr(module, name)


def _hide_kernel_files(path, *_):
    if isinstance(path, str | os.PathLike) and os.fsdecode(path).startswith(("/proc/", "/sys/", "/dev/shm")):
        raise FileNotFoundError(2, "No such file or directory", path)


def _blind(function):
    def call(path, *arguments, **options):
        _hide_kernel_files(path)
        return function(path, *arguments, **options)

    return call


def _audit(event, arguments):
    if event == "open":
        # threadpoolctl finds its libraries in another way on each system, and those cannot be imitated.
        caller = sys._getframe().f_back
        if not (caller and "threadpoolctl" in caller.f_code.co_filename):
            _hide_kernel_files(*arguments)
    elif event == "ctypes.dlopen" and arguments[0] == "librt.so.1":
        raise OSError("no such library")


def _symbol(library, name, find=ctypes.CDLL.__getitem__):
    if name == "prctl":
        raise AttributeError(name)
    return find(library, name)


remove(os, *ONLY_ON_LINUX)
remove(fcntl, "F_SETPIPE_SZ")
remove(select, "epoll", "poll")  # macOS has a `poll`, which does not work on terminals.
os.stat, os.readlink = _blind(os.stat), _blind(os.readlink)
ctypes.CDLL.__getitem__ = _symbol
sys.addaudithook(_audit)
