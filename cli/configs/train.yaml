# A null is filled in from the task's preset, or from the run that is being resumed.
defaults:
  - algo: ppo  # the choices have no files: registry.py makes them from the classes
  - reward: null
  - llm: null
  - quiet_hydra
  - _self_

env: null                # a Gymnasium id, or module:Name
env_kwargs: {}           # arguments of the environment's constructor, as env_kwargs.NAME=value
wrappers: null           # Gymnasium wrappers, like [ClipAction,{FrameStackObservation:{stack_size:4}}]
eval_env: null           # the task to evaluate on; by default env
eval_env_kwargs: {}      # its arguments; for the same task, they are added to env_kwargs
eval_wrappers: null      # its wrappers; by default those of training
dataset: null            # for offline RL: a Minari id or folder, or an HDF5, NPZ, Parquet or CSV file
backward_dataset: null   # for algo=reset_free: demonstrations of the way back
columns: {}              # the dataset's names for ours: columns.obs=[x,y] columns.reward=score
max_episode_steps: null  # the time limit, for a dataset that does not mark it; by default the env's
num_envs: null           # how many environments step together; by default the preset's
backend: auto            # native, mujoco, warp, gymnasium or envpool
workers: 0               # processes for the gymnasium backend
device: auto             # cpu, cuda or cuda:N
threads: null            # CPU threads; by default one for each core
seed: 0                  # decides every random number
steps: null              # the total budget, in environment steps; for offline RL, in updates
online_steps: null       # environment steps of fine-tuning after those updates: iql, cql, cal_ql and reset_free
evaluations: null        # the budget of a population method, in policies
descriptor: null         # for a population method: your own Descriptor, as module.name
task_weight: null        # the weight of the environment's own reward
encoder: null            # your own network, as encoder._target_=module.Class
visits: null             # true counts distinct states; one or two fields also draw visits.png
init_from: null          # begin with the networks of a run, a policy file or a Stable-Baselines3 agent
init_near: null          # for an archive: begin with the policy closest to this place, instead of the best
critic_warmup_steps: null # how long that policy is held while the critic adapts; by default the algorithm's
base: null               # for algo=residual: a run, a policy file, an SB3 agent, or a controller as module:name
run_dir: null            # by default under runs/, named after the settings
fresh: false             # start again; a run that is already there is moved aside
allow_code_change: false # resume a run even though your code has changed
eval_episodes: 100       # in each evaluation; 0 evaluates nothing
eval_every: 0            # steps (or policies) between evaluations; 0 evaluates only at the end
target_return: null      # stop once an evaluation reaches this
log_every: null          # steps between rows of metrics
logger: tensorboard      # wandb or mlflow also sends settings, metrics and videos there
video_every: 0           # steps (or policies) between videos; 0 records none
checkpoint_seconds: 60   # the time between checkpoints
progress: true           # show a progress bar
plot: true               # draw curve.png at the end
