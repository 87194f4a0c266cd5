"""Webcam: a camera's newest picture. A thread reads each one as it comes, so none waits in the driver's queue."""

import os
import sys
import threading
import time
from contextlib import AbstractContextManager

import cv2

from servoloop.core.arrays import Array
from servoloop.core.errors import Fault, InputError

RATE_HZ = 30
FIRST_PICTURE_S, NEXT_PICTURE_S = 5.0, 2.0
CLOSE_S = 0.5
MOST_FAILURES = 5


def webcam_path(name: str) -> str:
    """A webcam is named by its number or by its path."""
    return f"/dev/video{name}" if name.isdecimal() else name


class Webcam(AbstractContextManager["Webcam"]):
    def __init__(self, path: str, width: int, height: int) -> None:
        """Refuses a camera that is missing, or that gives no pictures of this size."""
        self._path, self._shape = path, (height, width)
        self._capture = cv2.VideoCapture(path, cv2.CAP_V4L2)
        if not self._capture.isOpened():
            raise InputError(f"cannot open the camera {path}: {_why_not(path)}")
        # Uncompressed, most webcams manage larger pictures only a few times a second.
        self._capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        self._capture.set(cv2.CAP_PROP_FPS, RATE_HZ)

        self._changed = threading.Condition()
        self._newest: tuple[Array, float] | None = None
        self._has_ended = False
        self._thread = threading.Thread(target=self._read_all, daemon=True)
        self._thread.start()
        try:
            self.next_picture(FIRST_PICTURE_S)
        except Fault as fault:
            self.__exit__()
            raise InputError(str(fault)) from fault

    def next_picture(self, within_s: float = NEXT_PICTURE_S) -> tuple[Array, float]:
        """The newest picture, in grey, and the time at which it arrived. It waits rather than give one twice."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest is not None or self._has_ended, within_s)
            newest, self._newest = self._newest, None
        if newest is None:
            raise Fault(f"the camera {self._path} gives no pictures. Is it unplugged, or does another program use it?")
        picture, arrived_at = newest
        if picture.shape[:2] != self._shape:
            given, wanted = (f"{shape[1]}x{shape[0]}" for shape in (picture.shape, self._shape))
            raise Fault(
                f"the camera {self._path} gives pictures of {given}, and not {wanted}. "
                f"If it is the right camera, run `servoloop calibrate-camera` with --resolution {given}."
            )
        return cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) if picture.ndim == 3 else picture, arrived_at

    def __exit__(self, *_: object) -> None:
        self._has_ended = True
        self._thread.join(CLOSE_S)

    def _read_all(self) -> None:
        failures = 0
        while not self._has_ended:
            try:
                is_read, picture = self._capture.read()
            except cv2.error:
                is_read = False
            failures = 0 if is_read else failures + 1  # Now and then a compressed picture arrives damaged.
            with self._changed:
                if is_read:
                    self._newest = picture, time.monotonic()
                elif failures >= MOST_FAILURES:
                    self._has_ended = True
                self._changed.notify()
        self._capture.release()


def _why_not(path: str) -> str:
    if sys.platform != "linux":
        return "the tracker reads webcams only on Linux."
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long.)
        return "it does not exist. Is it plugged in?"
    if not os.access(path, os.R_OK | os.W_OK):
        return 'permission denied. Add yourself to the group "video", and log in again.'
    return "it is no webcam, or another program is using it."
