"""Makes Linux look like macOS to each Python process that has this folder on its path."""

import ctypes.util  # noqa: F401 (Under the name "darwin" it needs a module that Debian's Python leaves out.)
import sys
import sysconfig
import urllib.request  # noqa: F401 (Under the name "darwin", this and sysconfig would look for parts of a real Mac.)

import tests.support.systems.without_linux  # noqa: F401

sysconfig.get_config_vars()
sys.platform = "darwin"
