_target_: cltr.propensity.estimators.LearnedExamination
