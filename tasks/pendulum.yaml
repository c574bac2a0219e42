# Swing a pendulum up from anywhere, with a continuous torque.
env: Pendulum-v1
