_target_: cltr.evaluation.builtin.DefaultEstimator
