# Swing a two-link arm above a line, with a motor at the elbow.
env: Acrobot-v1
