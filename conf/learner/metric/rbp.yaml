_target_: cltr.ranking.rank_weights.RankBiasedPrecision
persistence: ${..persistence}
