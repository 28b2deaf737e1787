_target_: hydra.utils.get_method
path: cltr.ranking.rank_weights.average_rank
