defaults:
  - quiet_hydra
  - _self_

dataset: null            # a Minari id; a Minari, LeRobot or imitation folder; an HDF5, NPZ, Parquet or CSV file
columns: {}              # the file's names for ours: columns.obs=[x,y] columns.reward=score columns.action_space=discrete
env: null                # check the data against this environment's spaces, and use its time limit
env_kwargs: {}           # for its constructor
wrappers: null           # Gymnasium wrappers, like [ClipAction,{FrameStackObservation:{stack_size:4}}]
max_episode_steps: null  # the time limit, for a file that does not mark it
