_target_: cltr.propensity.estimators.PowerLawExamination
eta: 1.0
