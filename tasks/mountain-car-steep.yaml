# A deeper valley and a stronger motor.
env: distrl/MountainCar-v0
kwargs: {force: 0.0014, gravity: 0.004}
