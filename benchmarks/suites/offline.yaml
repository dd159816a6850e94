description: Offline RL on demonstrations, mixtures and random play. The manual says where its files come from.

defaults:
  seeds: [0, 1, 2]
  quick: {seeds: [0]}

inputs:
  expert: {verb: train, algo: bc, dataset: "{data}/pendulum.npz", env: Pendulum-v1, minutes: 0.3}
  pendulum: {verb: collect, run: ["{inputs}/expert", random], shares: [1, 9], episodes: 200, minutes: 0.2}
  maze: {verb: collect, run: random, env: PointMaze_UMaze-v3, steps: 4e5, fields: [], needs: [gymnasium_robotics], minutes: 2}
  cheetah:
    verb: collect
    run: ["{data}/cheetah.zip", "{data}/cheetah.zip", "{data}/cheetah.zip", random]
    noise: [0.1, 0.4, 0.8, 0]
    env: HalfCheetah-v5
    steps: 2e5
    fields: []
    minutes: 1
  walker:
    verb: collect
    run: ["{data}/walker.zip", "{data}/walker.zip", "{data}/walker.zip", random]
    noise: [0.1, 0.3, 0.5, 0]
    env: Walker2d-v5
    steps: 2e5
    fields: []
    minutes: 1

methods:
  bc: {algo: bc}
  td3_bc: {algo: td3_bc}
  rebrac: {algo: rebrac}
  iql: {algo: iql}
  cql: {algo: cql}
  cal_ql: {algo: cal_ql}

tasks:
  CartPole demonstrations: {env: CartPole-v1, dataset: "{data}/cartpole.npz", minutes: 0.3, methods: [bc]}
  Pendulum demonstrations: {env: Pendulum-v1, dataset: "{data}/pendulum.npz", minutes: 0.3, methods: [bc]}
  Pendulum: {env: Pendulum-v1, dataset: "{inputs}/pendulum", minutes: 0.6}
  Pendulum with models:
    env: Pendulum-v1
    dataset: "{inputs}/pendulum"
    minutes: 1
    methods:
      mopo: {algo: mopo}
      long mopo: {algo: mopo, algo.horizon: 50}
      morec: {algo: morec}
    quick: false
  HalfCheetah:  # the settings of peers/d3rlpy_run.py
    env: HalfCheetah-v5
    dataset: "{inputs}/cheetah"
    steps: 5e4
    algo.hidden: [64, 64]
    algo.lr: 1e-3
    seeds: [0, 1]
    minutes: 2
    methods:
      td3_bc: {algo.tau: 0.01, algo.value_weight: 20}
      iql: {algo.tau: 0.01, algo.beta: 5}
    quick: false
  HalfCheetah by the defaults: &untouched
    env: HalfCheetah-v5
    dataset: "{inputs}/cheetah"
    eval_episodes: 20
    seeds: [0]
    minutes: 8
    methods: {bc: {}, td3_bc: {}, iql: {}, rebrac: {slower: 2}}
    quick: false
  Walker2d by the defaults: {<<: *untouched, env: Walker2d-v5, dataset: "{inputs}/walker"}
  PointMaze: &maze
    env: PointMaze_UMaze-v3
    dataset: "{inputs}/maze"
    metric: eval_success_rate
    range: [0, 1]
    seeds: [0]
    needs: [gymnasium_robotics]
    minutes: 1
    methods: [bc, iql]
  PointMaze with 10k steps online:
    <<: *maze
    minutes: 1.5
    methods:
      cal_ql: {online_steps: 1e4, eval_every: 2500}
      rlpd: {algo: rlpd}
      sac: {algo: sac, dataset: null, steps: 1e4}
      sac as in rlpd:
        algo: sac
        dataset: null
        steps: 1e4
        num_envs: 10
        algo.hidden: [64, 64]
        algo.normalize_obs: true
        algo.layer_norm: true
        algo.tau: 0.05
        algo.batch_size: 128
        algo.warmup_steps: 1000
        algo.updates_per_step: 0.5
        algo.actor_every: 2
        algo.n_step: 1
        algo.initial_temperature: 0.1
        algo.target_entropy: -0.5
    quick: false

measurements:
  rollout errors:
    function: scoutrl.benchmarks.measurements.model_errors:rollout_errors
    dataset: "{inputs}/pendulum"
    env: Pendulum-v1
    horizon: 50
    seeds: [0, 1, 2]
    alone: false
    minutes: 2
    quick: false
  loading: {function: "scoutrl.benchmarks.measurements.dataset_loading:loading_costs", minutes: 1.5, quick: false}
