# @package _global_
# The setting of Agarwal et al., arXiv:1805.00065. The paper reports means over six runs: -m seed=0,1,2,3,4,5
defaults:
  - override /logging: deterministic
  - override /examination: known
  - override /learner: prop_dcg

logging:
  top_k: null
learner:
  floor: 0.0
  sparsity: 0.0
scorer:
  hidden: [200]
  activation: sigmoid
  members: 1
