description: >
  A quadruped that follows a joystick, trained on randomised or fixed physics, and the same task on Unitree's Go1.
  Run it in a clone, which has the examples.

_training: &training
  function: "scoutrl.benchmarks.measurements.robots:train_and_judge"
  env: QuadrupedJoystick-v0
  steps: 3000000
  alone: false
  minutes: 5
  quick: false
_privileged: &privileged
  <<: *training
  critic_fields: [mass, friction, local_velocity, foot_contacts, foot_heights, push_force]
_go1: &go1 {<<: *training, env: "examples.go1:Go1"}

measurements:
  standing: {<<: *training, steps: 0, env_kwargs: {leg_lift: 0}, minutes: 0.3, quick: {}}
  randomised seed 0: {<<: *training, seed: 0, quick: {steps: 500000, minutes: 1}}
  randomised seed 1: {<<: *training, seed: 1}
  fixed seed 0: {<<: *training, seed: 0, randomised: false}
  fixed seed 1: {<<: *training, seed: 1, randomised: false}
  privileged seed 0: {<<: *privileged, seed: 0}
  privileged seed 1: {<<: *privileged, seed: 1}
  go1 standing: {<<: *go1, steps: 0, env_kwargs: {xml_file: "{data}/unitree_go1/scene.xml", leg_lift: 0}, minutes: 0.6}
  go1: {<<: *go1, env_kwargs: {xml_file: "{data}/unitree_go1/scene.xml"}, minutes: 10}
  cost of randomising:
    function: "scoutrl.benchmarks.measurements.robots:randomisation_cost"
    envs: [QuadrupedJoystick-v0, Hopper-v5, Ant-v5, Humanoid-v5]
    minutes: 0.2
