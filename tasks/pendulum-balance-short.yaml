# A short pendulum, which falls faster.
env: distrl/PendulumBalance-v0
kwargs: {length: 0.7, torque: 2.5}
