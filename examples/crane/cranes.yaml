name: cranes
env: crane.py:Crane
vary:
  mass: [0.5, 2.5]
  rope: [0.3, 2.0]
  drag: [0.2, 2.0]
  damping: [0.1, 1.0]
