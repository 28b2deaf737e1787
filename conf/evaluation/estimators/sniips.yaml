_target_: cltr.evaluation.builtin.SelfNormalisedIps
weight_function: cltr.evaluation.builtin.get_iips_weights
