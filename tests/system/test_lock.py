"""Only one command at a time has a folder."""

from contextlib import ExitStack

import pytest

from servoloop.core.errors import InputError
from servoloop.system.files.lock import lock_folder


def test_a_locked_folder_is_refused_until_it_is_let_go(tmp_path):
    with ExitStack() as second:
        with ExitStack() as first:
            lock_folder(tmp_path, 0.0, until=first)
            with pytest.raises(InputError, match="in use by another command"):
                lock_folder(tmp_path, 0.1, until=second)
        lock_folder(tmp_path, 0.0, until=second)
