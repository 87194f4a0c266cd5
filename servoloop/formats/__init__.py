"""What is stored, with its versions: policy files, runs, logs and twins."""
