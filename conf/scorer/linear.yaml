_target_: cltr.ranking.scorers.MLP
hidden: []
members: 1
