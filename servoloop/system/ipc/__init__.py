"""What passes between processes: lines through pipes, values in shared memory, signals, and news of a suspension."""
