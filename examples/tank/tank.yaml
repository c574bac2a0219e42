fmu:
  path: tank.fmu
  step: 3
  max_episode_steps: 100
  observations: [lower.level, upper.level]
  actions: {pump: [0, 10]}
  set_points: {goal: [0.05, 0.2]}
  starts: {lower.level: [0.02, 0.2], upper.level: [0.02, 0.2]}
  reward: -100 * abs(lower.level - goal)
  fails: upper.level > 0.45
