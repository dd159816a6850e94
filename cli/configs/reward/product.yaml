_target_: scoutrl.rewards.BonusProduct
