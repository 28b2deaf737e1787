_target_: cltr.evaluation.builtin.EdDr
