_target_: scoutrl.rewards.Preferences
