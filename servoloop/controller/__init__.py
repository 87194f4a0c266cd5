"""What runs on the robot's computer: the real-time loop, the ONNX policy, the recorder and the log."""
