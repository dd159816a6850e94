_target_: scoutrl.rewards.ONI
goal: ???
