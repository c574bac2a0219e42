# Keep a pendulum upright with a motor at its hinge.
env: distrl/PendulumBalance-v0
