defaults:
  - evaluate_schema
  - common
  - _self_
  - data: demo
  - clicks: pbm
  - logging: plackett_luce
  - examination: learned
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

evaluation:
  estimators: [default, ed_dr, pooled_dr, le_iips, dm, iips, rips, ips, sniips, snrips, snips, dr_iips, dr, cascade_dr, aips]
