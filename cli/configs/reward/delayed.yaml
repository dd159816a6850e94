_target_: scoutrl.rewards.DelayedReturn
