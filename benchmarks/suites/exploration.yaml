description: Bonuses that read only the observation, Go-Explore, noisy rooms and bandits. Run it in a clone, which has the example maze.

defaults:
  seeds: [0, 1, 2]
  range: [0, 1]

methods:
  etd: {reward: etd, slower: 2}
  e3b: {reward: e3b, seeds: [0], slower: 2}
  count of observations: {reward: count, reward.episodic_fields: [obs], seeds: [0]}
  go_explore: {algo: go_explore}
  ppo: {algo: ppo, seeds: [0]}

_bonuses: &bonuses [etd, e3b, count of observations]

tasks:
  KeyCorridorS3R3:
    env: MiniGrid-KeyCorridorS3R3-v0
    steps: 2e6
    minutes: 0.4
    quick: {seeds: [0], steps: 1e6, minutes: 0.2}
  KeyCorridorS3R3 with a noisy TV:
    env: MiniGrid-KeyCorridorS3R3-v0
    env_kwargs.noisy_tv: true
    steps: 2e6
    minutes: 0.5
    methods: *bonuses
    quick: false
  ObstructedMaze-1Dlhb:
    env: MiniGrid-ObstructedMaze-1Dlhb-v0
    steps: 1e7
    seeds: [0]
    minutes: 2
    methods: *bonuses
    quick: false
  BallMaze: {env: examples.ball_maze:BallMaze, steps: 6e5, minutes: 0.5, methods: [go_explore, ppo], quick: false}

_rooms: &rooms
  function: scoutrl.benchmarks.measurements.learned_exploration:noisy_rooms
  steps: 2e6
  seeds: [0, 1, 2]
  alone: false
  minutes: 1.5
  quick: false
_bandits: &bandits {<<: *rooms, function: "scoutrl.benchmarks.measurements.learned_exploration:bandit_regret", steps: 1e6}

measurements:
  rooms adversarial surprise: {<<: *rooms, method: adversarial_surprise}
  rooms control alone: {<<: *rooms, method: control alone, seeds: [0]}
  rooms rnd: {<<: *rooms, method: rnd}
  rooms random: {<<: *rooms, method: random, seeds: [0]}
  bandits memory and previous step: {<<: *bandits, memory: gru, previous_step: true}
  bandits memory alone: {<<: *bandits, memory: gru, previous_step: false, seeds: [0]}
  bandits previous step alone: {<<: *bandits, memory: none, previous_step: true, seeds: [0]}
  bandits neither: {<<: *bandits, memory: none, previous_step: false, seeds: [0]}
  bandits references: {function: "scoutrl.benchmarks.measurements.learned_exploration:reference_regrets", alone: false, minutes: 0.1}
  first rewards:
    function: scoutrl.benchmarks.measurements.first_rewards:first_rewards
    env: MiniGrid-KeyCorridorS6R3-v0
    levels: 20
    steps: 1000000
    alone: false
    minutes: 0.5
    quick: false
