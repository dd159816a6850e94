description: PPO with untouched defaults on 21 tasks. Those named `held out` were never used to choose a setting.

defaults:
  seeds: [0, 1, 2]

methods:
  ppo: {algo: ppo}

# A range runs from the return of random actions, as measured below, to a reference:
#   bound    No MiniGrid episode returns more than 1, so the optimum is a little lower.
#   optimal  Computed below from the task's own rules.
#   zoo      The PPO agent in benchmark.md of DLR-RM/rl-baselines3-zoo, tuned for the task, on an earlier version of it.
#   cleanrl  PPO after 8M steps on v4, in docs/rl-algorithms/rpo.md of vwxyzjn/cleanrl.
#   solved   The `reward_threshold` that Gymnasium registers.
tasks:
  DoorKey-8x8: {env: MiniGrid-DoorKey-8x8-v0, steps: 1e6, range: [0, 1], minutes: 0.25, quick: false}  # bound
  LavaGapS7: {env: MiniGrid-LavaGapS7-v0, steps: 5e5, range: [0.0164, 1], minutes: 0.15, quick: false}  # bound
  KeyCorridorS3R3: {env: MiniGrid-KeyCorridorS3R3-v0, reward: count, steps: 2e6, range: [0, 1], minutes: 0.5, quick: false}  # bound
  FrozenLake: {env: FrozenLake-v1, steps: 2e5, eval_episodes: 1000, range: [0.012, 0.744], minutes: 0.15, quick: false}  # optimal
  Taxi: {env: Taxi-v4, steps: 5e5, eval_episodes: 1000, range: [-777, 7.93], minutes: 0.3, quick: false}  # optimal
  CliffWalking: {env: CliffWalking-v1, steps: 2e5, range: [-2030, -13], minutes: 0.15, quick: false}  # optimal
  CartPole: {env: CartPole-v1, steps: 3e5, range: [23.7, 500], minutes: 0.1, quick: {steps: 1e5}}  # zoo
  Acrobot: {env: Acrobot-v1, steps: 2e5, range: [-491, -73.5], minutes: 0.25, quick: false}  # zoo
  MountainCar: {env: MountainCar-v0, reward: count, steps: 5e5, range: [-200, -110.4], minutes: 0.15, quick: false}  # zoo
  MountainCarContinuous: {env: MountainCarContinuous-v0, reward: count, steps: 3e5, range: [-33.1, 88.3], minutes: 0.15, quick: false}  # zoo
  Pendulum: {env: Pendulum-v1, steps: 3e5, range: [-1208, -172.2], minutes: 0.1}  # zoo
  LunarLander: {env: LunarLander-v3, steps: 1e6, range: [-192, 242.1], needs: [Box2D], minutes: 1, quick: false}  # zoo
  Reacher: {env: Reacher-v5, steps: 3e5, range: [-43.3, -4.65], minutes: 0.4, quick: false}  # cleanrl
  Hopper: {env: Hopper-v5, steps: 1e6, range: [16.7, 2410], minutes: 1, quick: false}  # zoo

  held out UnlockPickup: {env: MiniGrid-UnlockPickup-v0, reward: count, steps: 2e6, range: [0, 1], minutes: 0.5, quick: false}  # bound
  held out LavaCrossingS9N2: {env: MiniGrid-LavaCrossingS9N2-v0, reward: count, steps: 2e6, range: [0, 1], minutes: 0.5, quick: false}  # bound
  held out FrozenLake8x8: {env: FrozenLake8x8-v1, steps: 5e5, eval_episodes: 1000, range: [0.001, 0.913], minutes: 0.3, quick: false}  # optimal
  held out Blackjack: {env: Blackjack-v1, steps: 2e5, eval_episodes: 20000, range: [-0.395, -0.0431], minutes: 0.3, quick: false}  # optimal
  held out LunarLanderContinuous: {env: LunarLanderContinuous-v3, steps: 1e6, range: [-213, 270.9], needs: [Box2D], minutes: 1, quick: false}  # zoo
  held out Pusher: {env: Pusher-v5, steps: 5e5, range: [-149, -30.35], minutes: 0.8, quick: false}  # cleanrl
  held out InvertedDoublePendulum: {env: InvertedDoublePendulum-v5, steps: 3e5, range: [49.1, 9100], minutes: 0.6, quick: false}  # solved

measurements:
  references:
    function: scoutrl.benchmarks.measurements.reference_scores:reference_scores
    episodes:
      MiniGrid-DoorKey-8x8-v0: 30
      MiniGrid-LavaGapS7-v0: 100
      MiniGrid-KeyCorridorS3R3-v0: 30
      MiniGrid-UnlockPickup-v0: 30
      MiniGrid-LavaCrossingS9N2-v0: 100
      FrozenLake-v1: 1000
      FrozenLake8x8-v1: 1000
      Taxi-v4: 100
      CliffWalking-v1: 100
      Blackjack-v1: 10000
      CartPole-v1: 100
      Acrobot-v1: 30
      MountainCar-v0: 30
      MountainCarContinuous-v0: 30
      Pendulum-v1: 100
      LunarLander-v3: 100
      LunarLanderContinuous-v3: 100
      Reacher-v5: 100
      Pusher-v5: 100
      InvertedDoublePendulum-v5: 100
      Hopper-v5: 100
    needs: [Box2D]
    alone: false
    minutes: 0.3
    quick: false
