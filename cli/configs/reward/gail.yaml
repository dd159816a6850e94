_target_: scoutrl.rewards.GAIL
dataset: ???
