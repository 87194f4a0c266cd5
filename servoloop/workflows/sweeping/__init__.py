"""`sweep`: the plan, its standings, and the workers that train its trials, here or on a Ray cluster."""
