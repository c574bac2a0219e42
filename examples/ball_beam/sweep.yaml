name: beam
env: ball_beam.py:BallBeam
kwargs: {friction: 0.1}
grid:
  length: [0.8, 1.5]
  lag: [0.1, 0.3]
