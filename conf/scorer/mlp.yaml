_target_: cltr.ranking.scorers.MLP
hidden: [32]
activation: relu
members: 4
