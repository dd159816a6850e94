_target_: scoutrl.rewards.Heron
factors: ???
