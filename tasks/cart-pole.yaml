# Balance a pole on a cart.
env: distrl/CartPoleBalance-v0
