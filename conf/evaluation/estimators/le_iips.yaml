_target_: cltr.evaluation.builtin.LeIips
