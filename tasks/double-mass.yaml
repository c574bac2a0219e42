# Hold one mass at a set point by pushing another.
env: distrl/DoubleMass-v0
