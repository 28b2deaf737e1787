defaults:
  - export_schema
  - common
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
