defaults:
  - algo: ppo
  - llm: null
  - quiet_hydra
  - _self_

env: null                # a Gymnasium id, or module:Name
task: null               # what the agent should do, in a sentence
method: search           # or text2reward, auto_mc, lare or subgoals
fitness: null            # the true measure, such as -s.x_velocity; by default success, or the return
fitness_reduce: mean     # over an episode: sum, mean, max or final
control: null            # also train on `task`, the environment's own reward, or on an expression
rounds: 3                # how often the model is asked for new programs
candidates: 4            # in each round of a search
repairs: 2               # how often a faulty program is sent back
examples: 0              # how many example programs the model is shown
fields: []               # the fields that the model may read; by default all of at most 64 values
frames: 0                # for a vision model: frames of the worst episode to send with the feedback
feedback: null           # on a finished run of text2reward: what to change
token_budget: 500000     # no request is sent once this many tokens are used
episodes: 100            # for each measurement of fitness
steps: null              # the most that one candidate is trained; by default the preset's
task_weight: null        # the weight of the environment's own reward; by default 0, and 1 for subgoals
env_kwargs: {}           # arguments of the environment's constructor, as env_kwargs.NAME=value
wrappers: null           # Gymnasium wrappers, like [ClipAction,{FrameStackObservation:{stack_size:4}}]
num_envs: null           # how many environments step together; by default the preset's
backend: auto            # native, mujoco, warp, gymnasium or envpool
workers: 0               # processes for the gymnasium backend
device: auto             # cpu, cuda or cuda:N
threads: null            # CPU threads; by default one for each core
seed: 0                  # decides every random number
run_dir: null            # by default under runs/, named after the settings
fresh: false             # start again; a search that is already there is moved aside
allow_code_change: false # resume a search even though your code has changed
video: true              # record the best policy as video.mp4
progress: true           # show a progress bar
