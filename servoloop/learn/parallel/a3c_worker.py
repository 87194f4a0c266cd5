"""The entry point of an a3c worker process."""

from servoloop.learn.algorithms.a3c import work
from servoloop.system.child import run_child

if __name__ == "__main__":
    run_child(work)
