_target_: scoutrl.rewards.load_reward
path: ???
