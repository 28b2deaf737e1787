# LightGBM boosting on the PropDCG objective.
_target_: cltr.learners.trees.TreeLearner
name: trees
weights: denoised
floor: 0.01
shrinkage: 2.0
balance: 0.0
metric: dcg
persistence: 0.8
precision_at: 10
selection: denoised_dcg
patience: null
rounds: 500
leaves: 15
tree_rate: 0.05
