# Each command writes under `out` itself, so Hydra makes no folders or logs of its own.
defaults:
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}
    subdir: ${hydra.job.num}
  job:
    chdir: false
  help:
    template: |
      cltr ${hydra.job.name} [key=value ...]

      Groups (choose with group=option):
      $APP_CONFIG_GROUPS
      Keys (set with key=value):
      $CONFIG
