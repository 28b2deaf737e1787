_target_: cltr.evaluation.builtin.DirectMethod
