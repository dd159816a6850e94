defaults:
  - quiet_hydra
  - _self_

run: null                # a run directory, a policy file, a Stable-Baselines3 agent, random, or a list of them
out: null                # the new folder for the Minari dataset
steps: null              # at least this many, in whole episodes
episodes: null           # in place of steps
noise: 0                 # Gaussian, in half action ranges, or the chance of a random discrete action; or a list
shares: null             # each run's part of steps or episodes, like [1,3]; by default equal
env: null                # by default the run's
env_kwargs: {}           # added to the run's
wrappers: null           # in place of the run's
fields: null             # the named fields to store: a list, or all; by default those of up to three numbers
seed: 0                  # decides every random number
deterministic: null      # true for greedy actions, false for sampled; by default each policy's own choice
max_steps: null          # where to cut an episode; by default the time limit
reference_returns: null  # the returns that count as normalised scores of 0 and 100, like [-1200,-150]
backend: auto            # native, mujoco, warp, gymnasium or envpool
num_envs: null           # by default up to 32
encoder: null            # for policies with your own network: encoder._target_=module.Class
