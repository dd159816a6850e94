_target_: scoutrl.rewards.LaRe
path: null
