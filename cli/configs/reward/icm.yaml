_target_: scoutrl.rewards.ICM
