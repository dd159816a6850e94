_target_: scoutrl.rewards.RIDE
