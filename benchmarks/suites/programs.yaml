description: What the example reward programs teach, and what a program costs.

_training: &training {function: "scoutrl.benchmarks.measurements.program_training:train_and_judge", alone: false, quick: false}
_handle: &handle
  {<<: *training, program: move_handle, steps: 150000, judge: ever, fields: [success], needs: [envpool], minutes: 2}
_crafter: &crafter
  <<: *training
  env: Crafter-v0
  env_kwargs: {observation: symbolic}
  steps: 150000
  judge: ever
  fields: [achievement_collect_wood, achievement_place_table]
  needs: [crafter]
  minutes: 6
_delayed: &delayed {<<: *training, env: HalfCheetah-v5, steps: 300000, judge: return, delayed: true, minutes: 1}

measurements:
  cheetah backwards:
    <<: *training
    env: HalfCheetah-v5
    program: cheetah_backwards
    steps: 400000
    judge: backwards
    fields: [x_velocity]
    minutes: 0.7
    quick: {}
  hopper flip:
    <<: *training
    env: Hopper-v5
    env_kwargs: {terminate_when_unhealthy: false}
    training_limit: 200
    program: hopper_flip
    steps: 1000000
    judge: flips
    fields: [torso_angle, foot_touches_ground, body_touches_ground]
    minutes: 3
  ant lies down:
    <<: *training
    env: Ant-v5
    env_kwargs: {terminate_when_unhealthy: false}
    training_limit: 100
    program: ant_lie_down
    steps: 200000
    judge: lies down
    fields: [torso_height]
    minutes: 1.5
  handle DoorClose: {<<: *handle, env: MetaWorld/DoorClose-v3}
  handle DrawerClose: {<<: *handle, env: MetaWorld/DrawerClose-v3}
  handle HandlePress: {<<: *handle, env: MetaWorld/HandlePress-v3, steps: 300000, minutes: 4}
  handle WindowClose: {<<: *handle, env: MetaWorld/WindowClose-v3}
  key corridor:
    <<: *training
    env: MiniGrid-KeyCorridorS3R3-v0
    program: key_corridor
    steps: 1000000
    judge: return
    minutes: 0.5
    quick: {}
  crafter program: {<<: *crafter, program: crafter_table}
  crafter own reward: *crafter
  delayed with lare: {<<: *delayed, program: cheetah_factors}
  delayed alone: *delayed
  cost beside Python: {function: "scoutrl.benchmarks.measurements.program_speed:beside_python", minutes: 0.2}
  cost within PPO: {function: "scoutrl.benchmarks.measurements.program_speed:within_ppo", minutes: 0.4}
