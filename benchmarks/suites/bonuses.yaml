description: Exploration bonuses on MountainCar, and what they cost. The minigrid suite has the harder tasks.

methods:
  sac: {algo: sac, seeds: [0]}
  rnd: {algo: sac, reward: rnd, seeds: [0, 1, 2]}

tasks:
  MountainCarContinuous: {env: MountainCarContinuous-v0, minutes: 1.2, quick: {seeds: [0]}}

measurements:
  states random: &states
    function: scoutrl.benchmarks.measurements.reward_free:distinct_states
    bonus: random
    alone: false
    minutes: 0.7
  states count: {<<: *states, bonus: count}
  states rnd: {<<: *states, bonus: rnd}
  states icm: {<<: *states, bonus: icm}
  states ride: {<<: *states, bonus: ride}
  states noveld: {<<: *states, bonus: noveld}
  states e3b: {<<: *states, bonus: e3b}
  states e3b_rnd: {<<: *states, bonus: e3b_rnd}
  cost: {function: "scoutrl.benchmarks.measurements.bonus_speed:bonus_speeds", minutes: 1.5, quick: false}
