_target_: cltr.ranking.rank_weights.Precision
k: ${..precision_at}
