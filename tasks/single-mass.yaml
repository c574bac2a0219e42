# Hold a mass on a spring at a set point.
env: distrl/SingleMass-v0
