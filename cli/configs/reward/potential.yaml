_target_: scoutrl.rewards.PotentialShaping
