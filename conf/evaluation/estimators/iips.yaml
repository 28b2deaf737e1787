_target_: cltr.evaluation.inputs.Estimator
name: iips
