defaults:
  - train_schema
  - common
  - _self_
  - data: demo
  - clicks: pbm
  - logging: plackett_luce
  - examination: learned
  - learner: dr_prop_dcg
  - scorer: mlp
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# A quick verdict. `cltr evaluate` runs every estimator, on more sessions.
evaluation:
  estimators: [default, ed_dr, pooled_dr, iips]
  max_impressions: 2000000
