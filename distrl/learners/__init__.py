"""From steps to a policy. To add a learner, write a module and add a row."""

# `auto` races the actor-critic if the controls are continuous, and `nfq` if a menu suits them.
AUTO, ACTOR_CRITIC = "auto", "actor-critic"
# The learners that choose from a menu.
LEARNERS = {
    "nfq": "distrl.learners.dyna:DynaNFQ",
    "lspi": "distrl.learners.lspi:LSPI",
    "fqi": "distrl.learners.fqi:FQI",
    "sarsa": "distrl.learners.sarsa:Sarsa",
    "fvi": "distrl.learners.fvi:FVI",
}
