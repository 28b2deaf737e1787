# The examination × relevance model, whose relevance tower is the ranker.
defaults:
  - dr_prop_dcg
  - _self_
_target_: cltr.learners.two_tower.TwoTowerLearner
name: decomposition
selection: likelihood
# Your own module: _target_ and its arguments. Empty for the built-in tower.
examination_tower: {}
