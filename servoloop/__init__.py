"""Train a robot in MuJoCo, run it over serial, and keep it learning on the hardware."""

import os

# Unless this is set before it is imported, onnxruntime starts a thread for telemetry. Any process that the user's
# program then forks waits for that thread for ever as it exits.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
