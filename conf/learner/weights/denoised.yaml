_target_: cltr.learners.weights.DenoisedWeighting
shrinkage: ${..shrinkage}
