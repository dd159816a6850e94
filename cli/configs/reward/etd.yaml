_target_: scoutrl.rewards.ETD
