_target_: cltr.policies.factories.EpsilonGreedyFactory
epsilon: ${..epsilon}
