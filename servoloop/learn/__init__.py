"""Networks, replay, the algorithms, training and fine-tuning."""
