_target_: cltr.evaluation.builtin.CascadeDr
