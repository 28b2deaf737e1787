_target_: cltr.evaluation.builtin.InversePropensityScoring
weight_function: cltr.evaluation.builtin.get_rips_weights
