_target_: scoutrl.rewards.RND
