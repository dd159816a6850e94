description: PPO, and at the full size SAC, on MuJoCo, beside Stable-Baselines3 with the same settings.

defaults:
  seeds: [0, 1, 2]
  quick: {steps: 1e5, minutes: 0.4}

methods:
  ppo: {algo: ppo}
  sb3 ppo: {algo: ppo, library: sb3, slower: 5, seeds: [0, 1], quick: {seeds: [0, 1, 2]}}
  sac: {algo: sac}
  sb3 sac: {algo: sac, library: sb3, slower: 2, seeds: [0]}

# The ranges are D4RL's returns of a random and an expert policy.
tasks:
  Hopper: {env: Hopper-v5, steps: 1e6, range: [-20, 3234], minutes: 2.5, methods: [ppo, sb3 ppo]}
  Walker2d:
    env: Walker2d-v5
    steps: 1e6
    range: [2, 4592]
    minutes: 3
    methods:
      ppo: {seeds: [0, 1, 2, 3, 4]}
      sb3 ppo: {}
    quick: false
  HalfCheetah:
    env: HalfCheetah-v5
    steps: 1e6
    range: [-280, 12135]
    minutes: 1.5
    methods:
      ppo: {seeds: [0, 1, 2, 3, 4], quick: {seeds: [0, 1, 2], steps: 1e5, minutes: 0.4}}
      sb3 ppo:  # the best settings that we know for it here
        algo.hidden: [64, 64]
        algo.activation: tanh
        algo.minibatch_size: 512
        algo.epochs: 10
        algo.lr: 7e-4
        algo.gae_lambda: 0.92
        algo.initial_log_std: -0.7
  Ant: {env: Ant-v5, steps: 1e6, range: [-326, 3880], minutes: 5, methods: [ppo], quick: false}
  HalfCheetah 60k: &few_steps
    env: HalfCheetah-v5
    steps: 6e4
    algo.hidden: [128, 128]
    eval_episodes: 10
    range: [-280, 12135]
    minutes: 4
    seeds: [0, 1]
    methods: {td7: &td7 {algo: td7, eval_every: 1e4, slower: 3}, sac: &sac {eval_every: 1e4}, sb3 sac: {}}
    quick: false
  Walker2d 60k: {<<: *few_steps, env: Walker2d-v5, range: [2, 4592], methods: {td7: *td7, sac: *sac}}
  DoorClose: &meta_world
    env: MetaWorld/DoorClose-v3
    metric: eval_success_rate
    range: [0, 1]
    seeds: [0]
    needs: [envpool]
    minutes: 4
    methods: [ppo]
    quick: false
  WindowOpen: {<<: *meta_world, env: MetaWorld/WindowOpen-v3}

measurements:
  cost of td7:
    function: scoutrl.benchmarks.measurements.variants:off_policy_times
    env: HalfCheetah-v5
    algos: [sac, td7]
    hidden: [128, 128]
    minutes: 0.6
    quick: false
