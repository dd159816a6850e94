_target_: scoutrl.rewards.Count
