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
  DoorKey-8x8: {env: MiniGrid-DoorKey-8x8-v0, minutes: 0.5, methods: {ppo: {}, sb3 ppo: {slower: 16, seeds: [0]}}, quick: false}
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
  KeyCorridorS4R3:
    env: MiniGrid-KeyCorridorS4R3-v0
    seeds: [0]
    minutes: 1
    methods:
      ppo: {}
      count: {}
      fixed count: {reward: count, reward.weight: 0.002, reward.episodic_fields: [obs, agent_position], reward.event_fields: []}
    quick: false
  LavaCrossingS9N3: {env: MiniGrid-LavaCrossingS9N3-v0, steps: 3e6, seeds: [0], minutes: 1, methods: [count], quick: false}
  RedBlueDoors-8x8: {env: MiniGrid-RedBlueDoors-8x8-v0, steps: 3e6, seeds: [0], minutes: 1, methods: [count], quick: false}
  DoorKey-16x16: {env: MiniGrid-DoorKey-16x16-v0, steps: 3e6, minutes: 1, methods: [count], quick: false}
  BlockedUnlockPickup: {env: MiniGrid-BlockedUnlockPickup-v0, steps: 3e6, minutes: 1, methods: [count], quick: false}
  ObstructedMaze-1Dlhb: {env: MiniGrid-ObstructedMaze-1Dlhb-v0, steps: 5e6, minutes: 1, methods: [count], quick: false}
  ObstructedMaze-2Dlh: {env: MiniGrid-ObstructedMaze-2Dlh-v0, steps: 5e6, minutes: 1, methods: {ppo: {seeds: [0]}, count: {}}, quick: false}
  ObstructedMaze-2Dlhb-v1: {env: MiniGrid-ObstructedMaze-2Dlhb-v1, steps: 1e7, seeds: [0], minutes: 2, methods: [count], quick: false}
  KeyCorridorS6R3: {env: MiniGrid-KeyCorridorS6R3-v0, steps: 1e7, seeds: [0], minutes: 2, methods: [count], quick: false}
  ObstructedMaze-Full-v1: {env: MiniGrid-ObstructedMaze-Full-v1, steps: 5e7, seeds: [0], minutes: 9, methods: [count], quick: false}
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
