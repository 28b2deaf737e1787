defaults:
  - deterministic
  - _self_
_target_: cltr.policies.factories.EpsilonGreedyFactory
epsilon: 0.1
