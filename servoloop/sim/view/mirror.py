"""The process of `deploy --view`: poses the robot's model by its newest readings. Nothing goes back to the loop."""

import os
import time
from pathlib import Path

import mujoco
import numpy as np

from servoloop.core.robot import Robot
from servoloop.sim.view.looks import shown_model
from servoloop.sim.view.marks import goal_rows, mark_goal
from servoloop.sim.view.poser import Poser
from servoloop.sim.view.window import FRAMES_PER_S, Window
from servoloop.system.child import Parent, run_child
from servoloop.system.ipc.mailbox import Mailbox

NICENESS = 10
STALE_S = 1.0
HELP = {"This window only shows the robot": "steer it and stop it in the terminal"}


def mirror(parent: Parent, folder: str, descriptor: str) -> None:
    parent.die_with_it()
    robot, mailbox = Robot.load(Path(folder)), Mailbox(int(descriptor))
    model = shown_model(robot)
    poser, data = Poser(model), mujoco.MjData(model.mj)
    data.qpos[:] = model.middle_start()
    window = Window(model.mj, data)
    # Drawing without a GPU takes every core that it can. The group is this process alone, with all its threads.
    os.setpriority(os.PRIO_PGRP, 0, NICENESS)
    parent.ready()

    row, heard_at = None, time.monotonic()
    status = {robot.spec.name: "waiting for readings"}
    while window.is_open:
        if (newest := mailbox.newest()) != row:
            row, heard_at = newest, time.monotonic()
            data.qpos[:] = poser.pose(np.array(row["value"], dtype=float), np.array(row["applied"], dtype=float))
            mujoco.mj_forward(model.mj, data)
            status = {robot.spec.name: f"episode {row['episode']}, {row['phase']}"}
            status |= goal_rows(robot.task, np.array(row["goal"]))
            unseen = poser.fade_unseen(np.array(row["age"] or np.zeros(len(row["value"])), dtype=float))
            status |= {name: f"last seen {age_s:.0f} s ago" for name, age_s in unseen.items()}
            window.marks.ngeom = 0
            mark_goal(window.marks, robot.task, np.array(row["goal"]), window.size)
        elif row and (silent_s := time.monotonic() - heard_at) > STALE_S:
            status = status | {robot.spec.name: f"as it was {silent_s:.0f} s ago"}
        window.show(status, HELP)
        time.sleep(1 / FRAMES_PER_S)
    os._exit(0)  # The viewer's own clean-up is of no use here, and may crash.


if __name__ == "__main__":
    run_child(mirror)
