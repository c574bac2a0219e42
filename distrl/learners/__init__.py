"""From steps to a policy. To add a learner, write a module and add a row."""

LEARNERS = {"nfq": "distrl.learners.dyna:DynaNFQ"}
