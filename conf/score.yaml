defaults:
  - score_schema
  - common
  - _self_
  - data: table
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
