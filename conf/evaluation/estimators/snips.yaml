_target_: cltr.evaluation.builtin.SelfNormalisedIps
weight_function: cltr.evaluation.builtin.compute_ips_weights
