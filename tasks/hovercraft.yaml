# The example of a task in a file of its own.
env: example_env.py:Hovercraft
kwargs: {drag: 0.2, wind: 0.5}
