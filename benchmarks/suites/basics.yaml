description: Classic control, goals, memory and pixels. Run it in a clone, which has the example tasks.

defaults:
  seeds: [0]

methods:
  ppo: {algo: ppo}
  sac: {algo: sac}
  td3: {algo: td3}
  dqn: {algo: dqn}
  sb3 td3: {algo: td3, library: sb3, slower: 2}
  sb3 dqn: {algo: dqn, library: sb3, slower: 2}

tasks:
  CartPole:
    env: CartPole-v1
    range: [22, 500]
    methods:
      ppo: {seeds: [0, 1, 2], minutes: 0.2}
      sac: {minutes: 1}
      dqn: {seeds: [0, 1, 2], steps: 1e5, minutes: 1.5, quick: false}
      sb3 dqn: {steps: 1e5, minutes: 1.5, quick: false}
  Pendulum:
    env: Pendulum-v1
    seeds: [0, 1, 2]
    minutes: 1.5
    methods: {sac: {}, td3: {}, sb3 td3: {seeds: [0], quick: false}}
    quick: {seeds: [0], steps: 6000, minutes: 0.5}
  MountainCarContinuous:
    env: MountainCarContinuous-v0
    seeds: [0, 1, 2]
    algo.hidden: [64, 64]
    minutes: 0.4
    methods:
      sac: {}
      pink sac: {algo: sac, algo.noise: pink}
      td3: {steps: 16000}
      pink td3: {algo: td3, algo.noise: pink, steps: 16000}
    quick: false
  PointMaze:
    env: PointMaze_UMaze-v3
    needs: [gymnasium_robotics]
    minutes: 3
    methods: {sac: {}, hindsight: {algo: sac, algo.hindsight: 0.8}}
    quick: false
  Cue:
    env: examples.memory_task:Cue
    steps: 5e4
    minutes: 0.5
    methods: {ppo: {}, gru: {algo.memory: gru}, lstm: {algo.memory: lstm}}
  Chase:
    env: examples.pixel_task:Chase
    algo.lr: 1e-3
    algo.gamma: 0.9
    minutes: 3
    methods:
      ppo: {steps: 1e5, num_envs: 32, algo.rollout_steps: 32, algo.epochs: 4}
      sac:
        steps: 2e4
        num_envs: 4
        algo.hidden: [64, 64]
        algo.batch_size: 64
        algo.updates_per_step: 0.25
        algo.warmup_steps: 1000
        algo.buffer_size: 2e4
    quick: false

_dormancy: &dormancy
  function: scoutrl.benchmarks.measurements.dormancy:recovery
  env: examples.pixel_task:Chase
  steps: 2e4
  settings:
    hidden: [64, 64]
    batch_size: 64
    updates_per_step: 0.25
    lr: 1e-3
    gamma: 0.9
    warmup_steps: 1000
    buffer_size: 2e4
    perturb_every: 2000
    noise_steps: 5000
  seeds: [0, 1, 2]
  alone: false
  minutes: 2
  quick: false

measurements:
  drm: {<<: *dormancy, use_dormancy: true, is_dormant: false}
  drm from a dormant start: {<<: *dormancy, use_dormancy: true, is_dormant: true}
  drq-v2: {<<: *dormancy, use_dormancy: false, is_dormant: false}
  drq-v2 from a dormant start: {<<: *dormancy, use_dormancy: false, is_dormant: true}
