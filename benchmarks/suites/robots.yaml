description: >
  A quadruped that follows a joystick, trained on randomised or fixed physics, and the same task on Unitree's Go1.
  Privileged actions, residual policies, reset-free practice and a Fetch arm. Run it in a clone, which has the examples.

methods:
  privileged: {algo: ppo}
  plain: {algo: ppo, env_kwargs.curriculum.privilege: null}
  hindsight: {algo: sac, algo.preset: fast, algo.hindsight: 0.8}

tasks:
  Puck: &sparse
    env: examples.puck:Puck
    steps: 5e5
    seeds: [0, 1, 2]
    metric: eval_success_rate
    range: [0, 1]
    methods: [privileged, plain]
    minutes: 0.8
    quick: false
  FetchReach: {<<: *sparse, env: FetchReach-v4, steps: 2e4, needs: [gymnasium_robotics], methods: [hindsight], minutes: 0.7}

_training: &training
  function: "scoutrl.benchmarks.measurements.robots:train_and_judge"
  env: QuadrupedJoystick-v0
  steps: 3000000
  alone: false
  minutes: 5
  quick: false
_tuned: &tuned
  <<: *training
  steps: 2000000
  extremes: true
  minutes: 3
  settings: &settings
    {hidden: [128, 128], activation: relu, lr: 5e-4, epochs: 5, gamma: 0.98, initial_log_std: -1, entropy_weight: 0.005}
_privileged: &privileged
  <<: *tuned
  settings: {<<: *settings, critic_fields: [mass, friction, local_velocity, foot_contacts, foot_heights, push_force]}
_go1: &go1 {<<: *training, env: "examples.go1:Go1"}
_practice: &practice
  function: "scoutrl.benchmarks.measurements.reset_free:practice"
  steps: 10000
  reset_every: 2000
  seeds: [5, 6, 7]
  needs: [gymnasium_robotics]
  alone: false
  minutes: 4
  quick: false

measurements:
  standing: {<<: *training, steps: 0, env_kwargs: {leg_lift: 0}, minutes: 0.3, quick: {}}
  randomised seed 0: {<<: *training, seed: 0, quick: {steps: 500000, minutes: 1}}
  randomised seed 1: {<<: *training, seed: 1}
  fixed seed 0: {<<: *training, seed: 0, randomised: false}
  fixed seed 1: {<<: *training, seed: 1, randomised: false}
  tuned randomised 0: {<<: *tuned, seed: 0}
  tuned randomised 1: {<<: *tuned, seed: 1}
  tuned fixed 0: {<<: *tuned, seed: 0, randomised: false}
  tuned fixed 1: {<<: *tuned, seed: 1, randomised: false}
  tuned privileged 0: {<<: *privileged, seed: 0}
  tuned privileged 1: {<<: *privileged, seed: 1}
  go1 standing: {<<: *go1, steps: 0, env_kwargs: {xml_file: "{data}/unitree_go1/scene.xml", leg_lift: 0}, minutes: 0.6}
  go1: {<<: *go1, env_kwargs: {xml_file: "{data}/unitree_go1/scene.xml"}, minutes: 10}
  residual:
    function: "scoutrl.benchmarks.measurements.residuals:recovery"
    env: Pendulum-v1
    base_steps: 150000
    steps: 20000
    offset: 0.5
    settings: {max_correction: 0.6}
    seeds: [0, 1, 2]
    alone: false
    minutes: 4
    quick: false
  practice both ways: *practice
  practice forward: {<<: *practice, alternate: false, minutes: 3}
  cost of randomising:
    function: "scoutrl.benchmarks.measurements.robots:randomisation_cost"
    envs: [QuadrupedJoystick-v0, Hopper-v5, Ant-v5, Humanoid-v5]
    minutes: 0.2
