_target_: scoutrl.rewards.PictureClassifier
videos: ???
