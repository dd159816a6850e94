_target_: scoutrl.rewards.GlobalCount
