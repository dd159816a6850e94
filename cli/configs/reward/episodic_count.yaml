_target_: scoutrl.rewards.EpisodicCount
