# A longer and heavier pole.
env: distrl/CartPoleBalance-v0
kwargs: {half_length: 1.0, pole_mass: 0.3}
