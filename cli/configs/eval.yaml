defaults:
  - quiet_hydra
  - _self_

run: null                # a run directory or a policy file
env: null                # by default the run's
env_kwargs: {}           # added to the run's
wrappers: null           # in place of the run's
split: eval              # for a run with a task for evaluation: that one, or with `train` the one of training
backend: null            # by default plain Gymnasium, the reference; auto is faster
encoder: null            # for a policy with your own network: encoder._target_=module.Class
near: null               # for a population method: the policy nearest this place, like [0.8,-0.8]
episodes: 100            # how many to play
seed: 0                  # decides every random number
deterministic: null      # true for greedy actions, false for sampled; by default the policy's own choice
max_steps: null          # where to cut an episode; by default the time limit
name: null               # the result is stored in the run as evaluations/NAME.json; by default after the keys
store: true              # false only prints the result
video: false             # true writes video.mp4 beside the policy; or a path that ends in .mp4 or .gif
video_episodes: 3        # how many episodes the video shows
