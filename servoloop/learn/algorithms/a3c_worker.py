"""The entry point of an a3c worker process."""

from servoloop.core.child import run_child
from servoloop.learn.algorithms.a3c import work

if __name__ == "__main__":
    run_child(work)
