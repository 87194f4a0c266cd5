"""Runs the loop in a thread beside a user's own program."""

import atexit
import queue
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import FrameType

from servoloop.controller.loop import Loop
from servoloop.core.errors import Fault, InputError, Interrupted, ServoloopError, describe
from servoloop.core.run import Run, new_folder
from servoloop.core.signals import ENDING
from servoloop.core.target import Target
from servoloop.workflows.session import confirm, session

Job = Callable[[Loop], object]


class Background:
    """Jobs run one after another. Between them the robot rests disarmed, and after a failure none is run."""

    def __init__(
        self, target: Target, port: str, yes: bool, out: str | Path | None, calibration: str | Path | None
    ) -> None:
        if target.robot is None:
            raise InputError(f'"{target.name.name}" is no robot.')
        folder = new_folder(out, "deploy")
        confirm(port, yes)
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        # Not the thread's own `join`: cut short by a signal, that takes a live thread for one that has ended.
        self._started, self._ended = threading.Event(), threading.Event()
        self._failure: ServoloopError | None = None
        self._told = False
        with ExitStack() as stack:
            self._session = stack.enter_context(session(target.robot, lambda opened: opened.timing()))
            self._session.connect(port, calibration)
            self.run = Run.create(folder, "deploy", target, {"port": port})
            self._session.record_into(self.run, is_new=True)
            threading.Thread(target=self._work, daemon=True).start()
            self._started.wait()
            self.check()
            self._stack = stack.pop_all()
        if threading.current_thread() is threading.main_thread():
            for number in ENDING:  # The session puts the user's own handlers back.
                signal.signal(number, self._interrupt)
        atexit.register(self.close)

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    def check(self) -> None:
        if self._failure:
            self._told = True
            raise self._failure

    def close(self) -> None:
        """Bring the robot to rest, disarm it, and finish the log. Raises a failure that `check` has not yet."""
        atexit.unregister(self.close)
        self.loop.leaving = True
        self._jobs.put(None)
        try:
            self._ended.wait()
        finally:
            self._ended.wait()  # A signal cuts the first wait short, and has told the loop to stop at once.
            self._finish()

    def _finish(self) -> None:
        told = self._failure if self._told else None
        try:
            with self._stack:  # The session keeps the failure in the run's result.
                self.check()
        except ServoloopError as error:
            if error is not told:
                raise

    def _interrupt(self, number: int, _frame: FrameType | None) -> None:
        """The loop stops by itself, whatever the user's program makes of the exception."""
        stop = self._session.stop
        is_stopping = stop.number is not None and not self._ended.is_set()
        stop.number = stop.number or number
        if not is_stopping:
            raise KeyboardInterrupt if number == signal.SIGINT else Interrupted(number)

    def _work(self) -> None:
        try:
            self.loop = self._session.take_control()
            self._started.set()
            while True:
                self.loop.ticks.rest(until=lambda: not self._jobs.empty())
                if (job := self._jobs.get()) is None:
                    return
                job(self.loop)
        except Exception as error:
            self._failure = error if isinstance(error, ServoloopError) else Fault(describe(error))
        finally:
            self._started.set()
            self._ended.set()
