_target_: cltr.propensity.estimators.RegressionEm
