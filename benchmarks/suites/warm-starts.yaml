description: Starting from an earlier run or its policy alone when the task has changed, beside a fresh start.

measurements:
  ppo gravity: &ppo
    function: scoutrl.benchmarks.measurements.warm_starts:compare_starts
    env: Pendulum-v1
    old_steps: 1.5e5
    steps: 6e4
    new: {env_kwargs: {g: 15.0}}
    seeds: [0, 1, 2]
    alone: false
    minutes: 0.6
  ppo reward:
    <<: *ppo
    old: {task_weight: 0, reward: "def reward(s): return -100 * abs(s.angle)"}
    new: {}
  sac gravity 0: &sac
    <<: *ppo
    algo: sac
    settings: {hidden: [64, 64], batch_size: 64, lr: 2e-3}
    old_steps: 5000
    steps: 4000
    seeds: [0]
    minutes: 0.8
  sac gravity 1: {<<: *sac, seeds: [1], quick: false}
