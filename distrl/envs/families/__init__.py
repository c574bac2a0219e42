"""The shipped tasks, as `distrl/<Name>-v0`."""

import gymnasium as gym

# Those of Bou Ammar's thesis (section 3.3). Each class name has its module and its time limit.
FAMILIES = {
    "MountainCar": ("mountain_car", 200),
    "PendulumBalance": ("pendulum", 500),
    "PendulumSwingUp": ("pendulum", 200),
    "CartPoleBalance": ("cart_pole", 500),
    "CartPoleSwingUp": ("cart_pole", 300),
    "SingleMass": ("masses", 200),
    "DoubleMass": ("masses", 200),
}

for _name, (_module, _limit) in FAMILIES.items():
    gym.register(f"distrl/{_name}-v0", f"{__name__}.{_module}:{_name}", max_episode_steps=_limit)
gym.register("distrl/Drone-v0", f"{__name__}.drone:Drone", max_episode_steps=100)
for _name, _limit in {"Hopper": 1000, "HalfCheetah": 1000, "Walker2d": 1000, "Reacher": 50}.items():
    gym.register(
        f"distrl/{_name}-v0",
        f"{__name__}.bodies:body",
        max_episode_steps=_limit,
        kwargs={"like": f"{_name}-v5"},
    )
