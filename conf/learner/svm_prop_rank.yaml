# A linear ranker on the average rank. With weights=naive it is SVM Rank.
defaults:
  - svm_prop_dcg
  - _self_
name: svm_prop_rank
metric: avg_rank
