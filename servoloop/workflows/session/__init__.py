"""What surrounds the loop while a command has the robot.

A command sets these up in this order, and the session takes them down in reverse, once the robot has stopped:

    with open_session(robot, result) as session:           # session.py, outcome.py
        port = connect(session, name, calibration)         # port.py: the port, its plant and its stop watchdog
        recorder = record_into(session, run, is_new=True)  # recording.py
        open_mirror(session, recorder)                     # mirror.py, only for --view
        start_helper(session, learner, patience_s)         # supervision.py, only for fine-tuning
        loop = take_control(session, port, recorder)       # control.py

`background` and `loop_process` run such a session in a process of its own, for users' programs.
"""
