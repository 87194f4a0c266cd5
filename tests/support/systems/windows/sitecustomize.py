"""Makes Linux lack what Windows lacks, in each Python process that has this folder on its path.

`sys.platform` stays, since the standard library and torch would look for Windows's own libraries.
"""

import fcntl
import os
import select
import signal
import stat
import subprocess
import sys

from tests.support.systems.without_linux import remove

real_open, real_fsync, real_replace, real_select = os.open, os.fsync, os.replace, select.select
real_start = subprocess.Popen.__init__


def open_no_folder(path, flags, mode=0o777):
    if os.path.isdir(path):  # noqa: PTH112
        raise PermissionError(13, "Permission denied", path)
    return real_open(path, flags, mode)


def fsync_only_for_writers(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(9, "Bad file descriptor")
    real_fsync(descriptor)


def select_only_sockets(reading, writing, failing, *wait_s):
    descriptors = [each if isinstance(each, int) else each.fileno() for each in (*reading, *writing)]
    if not all(stat.S_ISSOCK(os.fstat(each).st_mode) for each in descriptors):
        raise OSError(10038, "An operation was attempted on something that is not a socket")
    return real_select(reading, writing, failing, *wait_s)


def start_without_descriptors(process, *arguments, **options):
    assert not any(options.get(name) for name in ("pass_fds", "preexec_fn")), "not supported on Windows"
    real_start(process, *arguments, **options)


os.open, os.fsync, select.select = open_no_folder, fsync_only_for_writers, select_only_sockets
os.replace = lambda source, destination: real_replace(source, destination)
os.getppid = lambda first=os.getppid(): first  # noqa: B008 (An orphan keeps its parent's pid.)
os.supports_dir_fd = set()
subprocess.Popen.__init__ = start_without_descriptors
remove(os, "fork", "killpg", "setsid", "setpgid", "getpgid", "getpgrp", "tcgetpgrp", "openpty")
remove(os, "O_DIRECTORY", "O_NONBLOCK", "set_blocking", "pread", "nice", "setpriority", "getpriority", "mkfifo")
remove(signal, "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGTT", "SIGCONT", "SIGSTOP", "SIGURG", "SIGUSR", "SIGALRM", "SIGPIPE")
sys.modules.update(dict.fromkeys(["fcntl", "termios", "tty", "pty", "resource", "serial"]))
