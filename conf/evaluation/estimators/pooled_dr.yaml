_target_: cltr.evaluation.builtin.PooledDr
