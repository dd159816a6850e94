description: PPO on MiniGrid, beside Stable-Baselines3 with the same settings, and with exploration bonuses.

defaults:
  seeds: [0, 1, 2]
  range: [0, 1]

methods:
  ppo: {algo: ppo}
  sb3 ppo: {algo: ppo, library: sb3, slower: 7}
  count: {reward: count, slower: 1.2}
  noveld: {reward: noveld, slower: 2}
  e3b_rnd: {reward: e3b_rnd, slower: 2.5}

tasks:
  DoorKey-5x5: {env: MiniGrid-DoorKey-5x5-v0, steps: 1e5, minutes: 0.15, methods: [ppo, sb3 ppo, count]}
  LavaGapS5: {env: MiniGrid-LavaGapS5-v0, steps: 1e5, minutes: 0.15, methods: [ppo, sb3 ppo, count]}
  DoorKey-8x8: {env: MiniGrid-DoorKey-8x8-v0, minutes: 0.5, methods: {ppo: {}, sb3 ppo: {slower: 16}}, quick: false}
  KeyCorridorS3R3:
    env: MiniGrid-KeyCorridorS3R3-v0
    minutes: 1
    methods: {ppo: {seeds: [0]}, count: {}, noveld: {}, e3b_rnd: {}}
    quick: false
  MultiRoom-N6:
    env: MiniGrid-MultiRoom-N6-v0
    minutes: 1
    methods: {ppo: {seeds: [0]}, count: {}, noveld: {}, e3b: {reward: e3b, steps: 1e6}}
    quick: false
  KeyCorridorS4R3: {env: MiniGrid-KeyCorridorS4R3-v0, seeds: [0], minutes: 2.5, methods: [ppo, count], quick: false}
  ObstructedMaze-2Dlh:
    env: MiniGrid-ObstructedMaze-2Dlh-v0
    seeds: [0]
    minutes: 2.5
    methods:
      ppo: {}
      count: {}
      count of positions: {reward: count, reward.weight: 5e-4, reward.episodic_fields: [agent_position]}
    quick: false
  MemoryS7:
    env: MiniGrid-MemoryS7-v0
    seeds: [0]
    minutes: 1
    methods: {ppo: {}, gru: {algo.memory: gru, slower: 6}}
    quick: false
  Fetch-5x5:
    env: MiniGrid-Fetch-5x5-N2-v0
    backend: envpool
    needs: [envpool]
    seeds: [0]
    minutes: 2
    methods: {ppo: {}, without the mission: {algo.ignore_obs: [mission]}}
    quick: false
