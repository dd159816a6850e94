defaults:
  - quiet_hydra
  - _self_

suite: speed             # or qd, bonuses, programs or datasets
device: auto             # on a GPU, the GPU workloads are added
only: null               # measure only the workloads whose name contains this, or one of a list
peers: null              # a list of the peers to run, such as [sb3]; by default all
seconds: 10              # how long each training speed is measured; stepping takes a quarter of it
run_dir: runs/bench      # where the results go
