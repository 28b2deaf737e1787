_target_: cltr.learners.weights.DoublyRobustWeighting
min_propensity: ${..floor}
