"""Window: MuJoCo's viewer, showing a model that it does not simulate."""

import os
import re
import sys
import threading
import warnings
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

import mujoco

from servoloop.core.errors import InputError, describe
from servoloop.sim.view.looks import aim, make_visible

FRAMES_PER_S = 60
TEXT_EVERY_S = 0.1
CLOSE_S = 5.0
KEY_NAMES = {
    32: "space",
    257: "enter",
    335: "enter",
    262: "right",
    263: "left",
    264: "down",
    265: "up",
}
"""By GLFW's codes. A letter's is its capital's."""


class Window:
    """Pose `data`, draw any marks into `marks`, and call `show`. A drag with the mouse is in `data.xfrc_applied`."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, keys: Collection[str] = ()) -> None:
        """`keys` are those that the caller uses. A window with none leaves the keyboard to the terminal."""
        self.model, self.data = model, data
        self._pressed: deque[int] = deque()
        viewer = _viewer_module(takes_focus=bool(keys))
        threads_before = set(threading.enumerate())
        self._handle = viewer.launch_passive(
            model, data, key_callback=self._pressed.append, show_left_ui=False, show_right_ui=False
        )
        self._threads = set(threading.enumerate()) - threads_before
        self.marks: mujoco.MjvScene = self._handle.user_scn
        with self._handle.lock():
            make_visible(model, self._handle.opt)
            self.size: float = aim(model, data, self._handle.cam).distance
            """The distance from which the robot is first seen."""
        self._handle.sync()

        # The viewer has a shortcut on nearly every letter, such as W for wireframe. Those of `keys` are undone.
        tables = ((self._handle.opt.flags, mujoco.mjVISSTRING), (self.marks.flags, mujoco.mjRNDSTRING))
        self._kept_flags = [
            (flags, index, flags[index])
            for flags, table in tables
            for index, (_, _, shortcut) in enumerate(table)
            if shortcut.lower() in keys
        ]

        self._boxes: dict[mujoco.mjtGridPos, Mapping[str, str]] = {}
        self._is_closing = threading.Event()
        self._text_thread = threading.Thread(target=self._hand_over_texts, daemon=True)
        self._text_thread.start()

    @property
    def is_open(self) -> bool:
        return bool(self._handle.is_running())

    @property
    def selected_body(self) -> int:
        """The one that was double-clicked, or 0."""
        return int(self._handle.perturb.select)

    def take_keys(self) -> list[str]:
        """Those pressed since the last call. The viewer tells of no repeat and no release."""
        codes = [self._pressed.popleft() for _ in range(len(self._pressed))]
        return [KEY_NAMES.get(code) or chr(code).lower() for code in codes if code > 0]

    def show(self, status: Mapping[str, str], help_: Mapping[str, str]) -> None:
        """Each mapping is a box of lines, in ASCII: one at the top, and one at the bottom. It waits for no frame."""
        self._boxes = {mujoco.mjtGridPos.mjGRID_TOPLEFT: status, mujoco.mjtGridPos.mjGRID_BOTTOMLEFT: help_}
        for flags, index, value in self._kept_flags:
            flags[index] = value
        self._handle.sync()

    def close(self) -> None:
        """Waits for the viewer's thread. A process that ends while it still draws may crash."""
        self._is_closing.set()
        self._text_thread.join(CLOSE_S)
        self._handle.close()
        for thread in self._threads:
            thread.join(CLOSE_S)

    def _hand_over_texts(self) -> None:
        """In a thread, since the viewer takes no new text until it has drawn the last, however slowly it draws."""
        while not self._is_closing.wait(TEXT_EVERY_S) and self.is_open:
            texts = [
                (mujoco.mjtFont.mjFONT_NORMAL, corner, "\n".join(map(": ".join, lines.items())), "")
                for corner, lines in self._boxes.items()
            ]
            self._handle.set_texts(texts)


def _viewer_module(takes_focus: bool) -> Any:
    """`mujoco.viewer`, once a trial window has opened. Where its own cannot, it hangs or ends the process."""
    try:
        import glfw
        import mujoco.viewer
    except (ImportError, RuntimeError) as error:
        raise InputError(f"--view cannot load MuJoCo's viewer: {describe(error)}") from error
    if sys.platform == "darwin":  # Only the main thread may open a window, and mjpython keeps that for the viewer.
        if "MJPYTHON_BIN" not in os.environ:
            raise InputError("on macOS, --view needs MuJoCo's own launcher: start it as `mjpython -m servoloop ...`.")
        return mujoco.viewer
    with warnings.catch_warnings(record=True) as complaints:  # GLFW's errors come as warnings.
        warnings.simplefilter("always")
        trial = None
        if glfw.init():
            glfw.window_hint(glfw.VISIBLE, False)
            trial = glfw.create_window(1, 1, "", None, None)
    if not trial:
        complaint = str(complaints[0].message) if complaints else "GLFW gave no reason"
        reason = re.sub(r"^\(\d+\) b['\"](.*)['\"]$", r"\1", complaint)  # It is a code, and a literal of bytes.
        raise InputError(f"--view cannot open a window: {reason}. It needs a screen, and OpenGL on it.")
    glfw.destroy_window(trial)
    glfw.default_window_hints()
    for hint in (glfw.FOCUSED, glfw.FOCUS_ON_SHOW):
        glfw.window_hint(hint, takes_focus)
    return mujoco.viewer
