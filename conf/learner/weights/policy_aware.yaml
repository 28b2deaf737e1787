_target_: cltr.learners.weights.PolicyAwareWeighting
min_propensity: ${..floor}
