# A linear ranker on DCG, by the convex-concave procedure.
_target_: cltr.learners.svm.SvmLearner
name: svm_prop_dcg
weights: policy_aware
floor: 0.01
shrinkage: 2.0
balance: 0.0
metric: dcg
persistence: 0.8
precision_at: 10
selection: ips_dcg
patience: null
c_grid: [0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0]
