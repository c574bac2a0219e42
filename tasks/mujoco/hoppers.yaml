# A real-size family. It needs the `mujoco` extra, and is not part of `add --standard`.
env: distrl/Hopper-v0
vary:
  mass: [0.7, 1.6]
  gears: [0.7, 1.3]
  gravity: [0.6, 1.3]
  friction: [0.6, 1.4]
