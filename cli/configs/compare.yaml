defaults:
  - quiet_hydra
  - _self_

rewards: []              # any of: task, a program's file, a learned reward's run or file, a name such as rnd
env: null                # by default the run's
run: null                # its policy plays the episodes, and its reward is plotted against its true return
env_kwargs: {}           # arguments of the environment's constructor, as env_kwargs.NAME=value
wrappers: null           # in place of the run's
episodes: 20             # how many to play
gamma: 0.99              # the discount that the distances assume
seed: 0                  # decides every random number
out: null                # the folder for comparison.json and the plot; by default the run's, or none
