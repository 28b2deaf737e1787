_target_: cltr.evaluation.builtin.DoublyRobust
weight_function: cltr.evaluation.builtin.compute_ips_weights
