_target_: cltr.evaluation.builtin.DoublyRobust
weight_function: cltr.evaluation.builtin.get_iips_weights
