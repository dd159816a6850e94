_target_: scoutrl.rewards.Stages
videos: ???
