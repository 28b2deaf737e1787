_target_: cltr.learners.weights.InversePropensityWeighting
min_propensity: ${..floor}
