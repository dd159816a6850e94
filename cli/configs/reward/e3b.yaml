_target_: scoutrl.rewards.E3B
