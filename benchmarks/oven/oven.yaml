fmu:
  path: oven.fmu
  step: 6
  max_episode_steps: 80
  observations: [load, element]
  actions: {duty: [0, 1]}
  set_points: {goal: [135, 175]}
  starts: {load: [140, 160], element: [190, 210]}
  reward: -abs(load - goal)
  fails: element > 340
