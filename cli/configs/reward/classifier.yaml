_target_: scoutrl.rewards.SuccessClassifier
dataset: ???
