_target_: cltr.learners.weights.AffineWeighting
min_propensity: ${..floor}
