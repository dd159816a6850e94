# @package _global_
# A run keeps its own directory, config and log, so Hydra writes none.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs
    subdir: .
