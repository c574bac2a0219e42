"""The benchmark families of Bou Ammar's thesis (section 3.3), as `distrl/<Name>-v0`."""

import gymnasium as gym

# Class name: its module and its time limit.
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
