# Rock an underpowered car out of a valley.
env: distrl/MountainCar-v0
