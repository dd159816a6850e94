description: PPO, and at the full size SAC, on MuJoCo, beside Stable-Baselines3 with the same settings.

defaults:
  seeds: [0, 1, 2]
  quick: {steps: 1e5, minutes: 0.4}

methods:
  ppo: {algo: ppo}
  sb3 ppo: {algo: ppo, library: sb3, slower: 5}
  sac: {algo: sac}
  sb3 sac: {algo: sac, library: sb3, slower: 2}

# The ranges are D4RL's returns of a random and an expert policy.
tasks:
  Hopper: {env: Hopper-v5, steps: 1e6, range: [-20, 3234], minutes: 2.5, methods: [ppo, sb3 ppo]}
  Walker2d: {env: Walker2d-v5, steps: 1e6, range: [2, 4592], minutes: 3, methods: [ppo, sb3 ppo], quick: false}
  HalfCheetah: {env: HalfCheetah-v5, steps: 1e6, range: [-280, 12135], minutes: 1.5, methods: [ppo, sb3 ppo]}
  Ant: {env: Ant-v5, steps: 1e6, range: [-326, 3880], minutes: 5, methods: [ppo, sb3 ppo], quick: false}
  HalfCheetah 100k:
    env: HalfCheetah-v5
    steps: 1e5
    range: [-280, 12135]
    minutes: 15
    seeds: [0, 1]
    algo.normalize_obs: false  # the paper's settings
    methods: {sac: {algo.normalize_reward: false}, sb3 sac: {}}
    quick: false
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
