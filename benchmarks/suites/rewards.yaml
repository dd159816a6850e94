description: Learned rewards and shaping, each beside a control. Run it in a clone, which has the examples.

defaults:
  seeds: [0, 1, 2]
  quick: {seeds: [0]}

inputs:
  random_pendulum: {verb: collect, run: random, env: Pendulum-v1, episodes: 10, minutes: 0.1}
  successes: &maze_play
    verb: collect
    run: random
    env: PointMaze_UMaze-v3
    steps: 3e5
    fields: [success]
    needs: [gymnasium_robotics]
    minutes: 1.5
  last_states: {<<: *maze_play, steps: 6e4, fields: [], minutes: 0.4}

methods:
  true reward: {algo: ppo}
  preferences: {reward: preferences, slower: 1.6}
  shuffled labels: {reward: preferences, reward.noise: 0.5, seeds: [0], slower: 1.6}
  heron: {reward: heron, reward.factors: [-abs(s.angle), -abs(s.angular_velocity), -abs(s.torque)], slower: 1.5}
  heron reversed:
    reward: heron
    reward.factors: [-abs(s.torque), -abs(s.angular_velocity), -abs(s.angle)]
    seeds: [0]
    slower: 1.5
  barfi: {algo: barfi}
  plain addition: {algo: barfi, algo.reward_lr: 0, slower: 0.5}

tasks:
  Pendulum:
    env: Pendulum-v1
    minutes: 0.25
    methods: [true reward, preferences, shuffled labels, heron, heron reversed]
  HalfCheetah:
    env: HalfCheetah-v5
    steps: 1e6
    seeds: [0, 1, 2, 3, 4]
    minutes: 1.5
    methods: [true reward, preferences, shuffled labels]
    quick: false
  Pendulum with noisy labels:
    env: Pendulum-v1
    reward: preferences
    reward.noise: 0.25
    seeds: &ten [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # where seeds differ by more than methods do
    minutes: 0.5
    methods:
      one model: {reward.members: 1}
      mean: {reward.output: mean}
      worst case: {reward.output: worst_case}
      uncertainty: {reward.output: uncertainty}
    quick: false
  Pendulum from demonstrations:
    env: Pendulum-v1
    algo: sac
    reward: gail
    reward.episodes: 10
    steps: 12000
    minutes: 1.5
    methods:
      gail: {reward.dataset: "{data}/pendulum.npz"}
      random demonstrator: {reward.dataset: "{inputs}/random_pendulum", seeds: [0]}
    quick: false
  PointMaze from examples:
    env: PointMaze_UMaze-v3
    algo: sac
    reward: classifier
    steps: 1.5e5
    metric: eval_success_rate
    range: [0, 1]
    needs: [gymnasium_robotics]
    minutes: 3
    methods:
      classifier: {reward.dataset: "{inputs}/successes"}
      arbitrary examples: {reward.dataset: "{inputs}/last_states", seeds: [0]}
    quick: false
  CartPole misled: &cart_pole
    env: CartPole-v1
    reward: program
    reward.path: examples/heuristics/cartpole_misleading.py
    range: [0, 500]
    minutes: 0.9
    methods: [barfi, plain addition]
  CartPole helped: {<<: *cart_pole, reward.path: examples/heuristics/cartpole_helpful.py}
  KeyCorridor by stages:
    env: MiniGrid-KeyCorridorS3R3-v0
    reward: machine
    steps: 1.5e6
    range: [0, 1]
    minutes: 0.5
    methods:
      key then door: {reward.stages: [s.has_key, not s.door_is_locked]}
      reversed: {reward.stages: [not s.door_is_locked, s.has_key]}
    quick: false
  CartPole from pictures:
    env: CartPole-v1
    reward: preferences
    reward.teacher: model
    reward.goal: a pole standing straight up on a cart
    reward.failure: a pole tilted over on a cart
    reward.queries: 120
    llm: image_text
    steps: 2e5
    range: [0, 500]
    needs: [transformers]
    minutes: 1.5
    methods:
      siglip: {algo: ppo}
      shuffled labels: {reward.noise: 0.5, seeds: [0, 1]}
    quick: false
  Chain:
    env: examples.chain_task:Chain
    seeds: *ten
    steps: 3e5
    num_envs: 32
    algo.rollout_steps: 40
    algo.minibatch_size: 640
    algo.epochs: 4
    algo.lr: 2e-4
    algo.final_lr_fraction: 1
    algo.entropy_weight: 0.2
    algo.gae_lambda: 0.95
    algo.min_advantage_std: 1e-8
    range: [0, 1]
    minutes: 0.3
    methods:
      explors: {reward: explors}
      its bonus alone: {reward: explors, reward.limit: 0}
      unshaped: {algo: ppo}

_random: &random {function: "scoutrl.benchmarks.measurements.reward_free:random_play", alone: false, minutes: 0.2}
_oni: &oni
  function: scoutrl.benchmarks.measurements.steering:crafter_goal
  steps: 1e5
  seeds: [0, 1]
  needs: [crafter, transformers]
  alone: false
  minutes: 5
  quick: false
_drawer: &drawer
  function: scoutrl.benchmarks.measurements.stages:drawer_policy
  camera: 0
  steps: 8e5
  needs: [envpool, transformers]
  alone: false
  minutes: 9
  quick: false
_visits: &visits
  function: scoutrl.benchmarks.measurements.steering:three_visits
  steps: 1e6
  seeds: [0, 1, 2]
  alone: false
  minutes: 1.5
  quick: false

measurements:
  random Pendulum: {<<: *random, env: Pendulum-v1}
  random HalfCheetah: {<<: *random, env: HalfCheetah-v5, quick: false}
  random PointMaze: {<<: *random, env: PointMaze_UMaze-v3, needs: [gymnasium_robotics], quick: false}
  drawer stages:
    function: scoutrl.benchmarks.measurements.stages:drawer_stages
    camera: 0
    needs: [envpool, transformers]
    alone: false
    minutes: 2
    quick: false
  drawer by stages 0: {<<: *drawer, reward: stages, seed: 0}
  drawer by stages 1: {<<: *drawer, reward: stages, seed: 1}
  drawer by sparse 0: {<<: *drawer, reward: sparse, seed: 0, minutes: 3}
  drawer by sparse 1: {<<: *drawer, reward: sparse, seed: 1, minutes: 3}
  sac drawer by stages 0: {<<: *drawer, algo: sac, steps: 4e5, reward: stages, seed: 0}
  sac drawer by stages 1: {<<: *drawer, algo: sac, steps: 4e5, reward: stages, seed: 1}
  sac drawer by sparse 0: {<<: *drawer, algo: sac, steps: 4e5, reward: sparse, seed: 0, minutes: 5}
  oni wood: {<<: *oni, goal: gather wood}
  oni drink: {<<: *oni, goal: drink water}
  oni approves everything: {<<: *oni, goal: null}
  machine shown: {<<: *visits, show: true}
  machine hidden: {<<: *visits, show: false}
