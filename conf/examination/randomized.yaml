_target_: cltr.propensity.estimators.RandomizedTraffic
