{"source_steps": 12000, "source_samples": 500, "dbn_updates": 50, "rbm_updates": 50, "rounds": 2, "learner_updates": 400, "tuning_generations": 2, "transferred_samples": 100}
