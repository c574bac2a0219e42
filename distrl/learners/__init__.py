"""From steps to a policy. To add a learner, write a module and add a row."""

LEARNERS = {
    "nfq": "distrl.learners.dyna:DynaNFQ",
    "lspi": "distrl.learners.lspi:LSPI",
    "fqi": "distrl.learners.fqi:FQI",
    "sarsa": "distrl.learners.sarsa:Sarsa",
    "fvi": "distrl.learners.fvi:FVI",
}
