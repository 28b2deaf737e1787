_target_: cltr.learners.weights.ShrunkWeighting
shrinkage: ${..shrinkage}
