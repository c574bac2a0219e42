fmu:
  path: vessel.fmu
  step: 8
  max_episode_steps: 70
  observations: [contents, jacket]
  actions: {valve: [0, 1]}
  set_points: {goal: [54, 68]}
  starts: {contents: [57, 63], jacket: [72, 80]}
  reward: -abs(contents - goal)
  fails: contents > 85
