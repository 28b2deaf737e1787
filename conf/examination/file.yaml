_target_: cltr.propensity.estimators.CurveFile
path: null
