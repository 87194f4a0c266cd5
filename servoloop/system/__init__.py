"""What the operating system provides: child processes, signals, time, and files that survive a crash."""
