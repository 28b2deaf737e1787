_target_: cltr.learners.weights.NaiveWeighting
