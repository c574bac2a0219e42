# Swing a pendulum up from hanging.
env: distrl/PendulumSwingUp-v0
