_target_: cltr.propensity.estimators.KnownExamination
