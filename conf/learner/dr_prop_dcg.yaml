# The two-tower click model, and then Deep PropDCG on weights that use its prediction.
_target_: cltr.learners.prop_dcg.DeepPropDCGLearner
name: dr_prop_dcg
weights: denoised
floor: 0.01
shrinkage: 2.0
balance: 0.0
metric: dcg
persistence: 0.8
precision_at: 10
selection: denoised_dcg
patience: null
# A key that is null depends on the size of the data.
learning_rate: null
sparsity: 1.0
weight_decay: null
averaging: null
batch_rows: null
