_target_: scoutrl.rewards.Explors
