# @package _global_
# The users and policies of Okamura and Sugawara, arXiv:2609.35034, on any judged set.
defaults:
  - override /clicks: ranking
  - override /logging: plackett_luce

logging:
  top_k: 5
position_weights: uniform
target:
  policy: epsilon_greedy
  epsilon: 0.2
