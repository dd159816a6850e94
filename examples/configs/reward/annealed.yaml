# scoutrl train --config-dir examples/configs env=MiniGrid-KeyCorridorS3R3-v0 reward=annealed
_target_: scoutrl.rewards.Sum
_args_:
  - _target_: scoutrl.rewards.Scheduled
    steps: 1000000
    reward:
      _target_: scoutrl.rewards.NovelD
  - _target_: scoutrl.rewards.PotentialShaping
    potential: has_key
    weight: 0.05
