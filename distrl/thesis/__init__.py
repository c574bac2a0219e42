"""The published methods, each behind `Measure`, `Mapping` or `Learner`.

The default loop imports none of them. `distrl.core.methods` lists them by name.
"""
