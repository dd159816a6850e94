_target_: scoutrl.rewards.NovelD
