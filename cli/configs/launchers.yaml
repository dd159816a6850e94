# The choices of hydra/launcher=, and their hydra.launcher.* keys.
basic: {}

joblib:
  n_jobs: -1                 # processes; -1 is one for each core

ray:
  ray:
    init: {address: null}    # for ray.init
    remote: {max_retries: 0} # for ray.remote; a run whose worker dies is launched again anyway

submitit_local: &submitit
  submitit_folder: ${hydra.sweep.dir}/.submitit/%j
  name: scoutrl
  timeout_min: 60
  cpus_per_task: null
  gpus_per_node: null
  mem_gb: null
  nodes: 1
  tasks_per_node: 1
  stderr_to_stdout: false

submitit_slurm:
  <<: *submitit
  partition: null
  account: null
  qos: null
  comment: null
  constraint: null
  exclude: null
  gres: null
  cpus_per_gpu: null
  gpus_per_task: null
  mem_per_cpu: null
  mem_per_gpu: null
  signal_delay_s: 120        # how long before the time limit the run is told to save
  max_num_timeout: 20
  array_parallelism: 256
  setup: null                # a list of shell commands to run first
  additional_parameters: {}  # any other option of sbatch
