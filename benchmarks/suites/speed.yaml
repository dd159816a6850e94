description: Speed and memory beside other libraries. Leave the machine alone while it runs.

_compare: &compare {function: "scoutrl.benchmarks.measurements.speed:compare", seconds: 8, minutes: 1, quick: false}
# Stable-Baselines3's defaults, which the matched workloads give to every library.
_matched: &matched
  lr: 3e-4
  final_lr_fraction: 1.0
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  entropy_weight: 0.0
  value_weight: 0.5
  max_grad_norm: 0.5
  hidden: [64, 64]
  activation: tanh
  encoder: flat
  initial_log_std: 0.0
  normalize_obs: false
  normalize_reward: false
  rollout_steps: 32
  minibatch_size: 2048
  epochs: 4
_matched_sac: &matched_sac
  lr: 3e-4
  gamma: 0.99
  tau: 0.005
  batch_size: 256
  buffer_size: 1000000
  warmup_steps: 100
  updates_per_step: 1
  actor_every: 1
  n_step: 1
  critics: 2
  hidden: [256, 256]
  normalize_obs: false
  normalize_reward: false
_ppo: &ppo {<<: *compare, kind: train, env: MiniGrid-DoorKey-8x8-v0, num_envs: 256, settings: *matched}
_sac: &sac {<<: *compare, kind: train, env: Hopper-v5, algo: sac, num_envs: 1, settings: *matched_sac}
_step: &step {<<: *compare, kind: step, seconds: 3, minutes: 0.4}
_gpu: &gpu {device: cuda, needs: [gpu], quick: {}}

measurements:
  arithmetic: {function: "scoutrl.benchmarks.measurements.speed:arithmetic_ceiling", minutes: 0.1}
  ppo DoorKey: {<<: *ppo, peers: [navix, sb3, sb3+envpool, sbx], quick: {peers: [sb3, sb3+envpool]}}
  ppo preset DoorKey: {<<: *compare, kind: train, env: MiniGrid-DoorKey-8x8-v0, peers: [sb3]}
  ppo CartPole: {<<: *ppo, env: CartPole-v1, peers: [sb3, sb3+envpool, sbx]}
  ppo Hopper:
    <<: *ppo
    env: Hopper-v5
    num_envs: 64
    settings: {<<: *matched, rollout_steps: 64, minibatch_size: 512, epochs: 5}
    peers: [sb3, sb3+envpool, sbx]
    quick: {peers: [sb3, sb3+envpool]}
  sac Hopper: {<<: *sac, seconds: 14, peers: [sb3, sbx], quick: {peers: [sb3]}}
  variants: {function: "scoutrl.benchmarks.measurements.variants:variant_times", env: MiniGrid-DoorKey-8x8-v0, minutes: 0.5, quick: false}
  sharing DoorKey: &sharing
    function: scoutrl.benchmarks.measurements.commands:sharing
    keys: [env=MiniGrid-DoorKey-8x8-v0]
    minutes: 1
    quick: false
  sharing Hopper: {<<: *sharing, keys: [env=Hopper-v5, steps=60000, eval_episodes=0]}
  sharing sac: {<<: *sharing, keys: [algo=sac, env=Pendulum-v1, steps=2000, eval_episodes=0]}
  sharing sac in torch: {<<: *sharing, keys: [algo=sac, env=Pendulum-v1, steps=1500, eval_episodes=0, algo.layer_norm=true]}
  first start:
    function: scoutrl.benchmarks.measurements.commands:first_start
    keys: [env=MiniGrid-DoorKey-8x8-v0]
    minutes: 0.5
    quick: false
  sb3 on our DoorKey: {<<: *ppo, peer_on_our_envs: true, peers: [sb3], minutes: 0.6}
  own Vault: &own
    function: scoutrl.benchmarks.measurements.own_levels:compare_backends
    level: Vault
    native_steps: 500000
    gymnasium_steps: 24576
    minutes: 0.5
    quick: false
  own LavaField: {<<: *own, level: LavaField}
  own Offices: {<<: *own, level: Offices}
  step DoorKey: {<<: *step, env: MiniGrid-DoorKey-8x8-v0, num_envs: 256, peers: [envpool], quick: {}}
  step Hopper: &body {<<: *step, env: Hopper-v5, num_envs: 64, peers: [envpool, physics]}
  step Walker2d: {<<: *body, env: Walker2d-v5}
  step HalfCheetah: {<<: *body, env: HalfCheetah-v5}
  step Ant: {<<: *body, env: Ant-v5}
  step Humanoid: {<<: *body, env: Humanoid-v5}
  step Swimmer: {<<: *body, env: Swimmer-v5}
  solve DoorKey: {<<: *compare, kind: solve, env: MiniGrid-DoorKey-8x8-v0, target: 0.93, peers: [sb3], minutes: 2.5}
  solve Hopper:
    <<: *compare
    kind: solve
    env: Hopper-v5
    algo: sac
    settings: {preset: fast}
    target: 2000
    window: 20
    peers: [sb3]
    peer_defaults: true
    patience: 3
    minutes: 8
  start CartPole: {<<: *ppo, kind: start, env: CartPole-v1, steps: 1, peers: [sb3], minutes: 0.6}
  replay: {function: "scoutrl.benchmarks.measurements.replay_speed:measure_replay", minutes: 0.5, quick: false}
  scaling ppo:
    function: scoutrl.benchmarks.measurements.speed:scaling
    env: MiniGrid-DoorKey-8x8-v0
    num_envs: 256
    settings: *matched
    steps: 327680
    larger: [{steps: 3276800}, {steps: 3276800, num_envs: 2560}]
    minutes: 1
    quick: false
  # The buffer is filled by random play, and the 2,000 steps after that are timed.
  scaling sac:
    function: scoutrl.benchmarks.measurements.speed:scaling
    env: Pendulum-v1
    algo: sac
    num_envs: 100
    settings: {<<: *matched_sac, updates_per_step: 0.25, buffer_size: 1000000, warmup_steps: 1000000}
    steps: 1002000
    larger: [{steps: 10002000, settings: {buffer_size: 10000000, warmup_steps: 10000000}}]
    minutes: 2
    quick: false
  gpu ppo DoorKey: {<<: [*gpu, *ppo], num_envs: 4096, settings: {<<: *matched, minibatch_size: 32768}, peers: [navix]}
  gpu wide ppo DoorKey: {<<: [*gpu, *ppo], num_envs: 32768, settings: {<<: *matched, minibatch_size: 262144}, peers: [navix]}
  gpu solve DoorKey: {<<: [*gpu, *compare], kind: solve, env: MiniGrid-DoorKey-8x8-v0, target: 0.93}
  # Sixteen updates to a step, so that the time goes on updates rather than on physics on the CPU.
  gpu sac updates: {<<: [*gpu, *sac], settings: {<<: *matched_sac, updates_per_step: 16}, seconds: 6, peers: [sbx]}
  gpu or cpu:
    function: scoutrl.benchmarks.measurements.variants:device_times
    works:
      PPO on DoorKey-8x8: {env: MiniGrid-DoorKey-8x8-v0}
      PPO with a GRU on MemoryS7: {env: MiniGrid-MemoryS7-v0, memory: gru}
      PPO on CartPole: {env: CartPole-v1}
      PPO on Hopper: {env: Hopper-v5, hidden: [64, 64]}
      PPO on Hopper with 256×256: {env: Hopper-v5, hidden: [256, 256]}
      PPO on Hopper with 512×512: {env: Hopper-v5, hidden: [512, 512]}
      SAC on Pendulum with 64×64: {algo: sac, env: Pendulum-v1, hidden: [64, 64], warmup_steps: 0}
      SAC on Hopper with 64×64: {algo: sac, env: Hopper-v5, hidden: [64, 64], warmup_steps: 0}
      SAC on Hopper with 256×256: {algo: sac, env: Hopper-v5, hidden: [256, 256], warmup_steps: 0}
      DQN on CartPole: {algo: dqn, env: CartPole-v1, warmup_steps: 0}
    needs: [gpu]
    minutes: 2
