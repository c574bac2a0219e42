# Swing a pole up on a cart.
env: distrl/CartPoleSwingUp-v0
