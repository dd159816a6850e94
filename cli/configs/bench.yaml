defaults:
  - quiet_hydra
  - override hydra/launcher: joblib
  - _self_

suite: null              # a built-in suite, such as mujoco, minigrid or speed, or a YAML file
size: quick              # or full
only: null               # only the jobs whose name contains this, or one of a list
seeds: null              # a list, in place of the suite's
data: data               # the folder with any third-party files that the suite names
device: auto             # for the runs of Scout RL
run_dir: null            # by default runs/bench/SUITE-SIZE
fresh: false             # start again; the old results are moved aside
allow_code_change: false # keep and resume jobs although your code has changed
dry_run: false           # only state the cost
