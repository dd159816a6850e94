_target_: scoutrl.rewards.Machine
