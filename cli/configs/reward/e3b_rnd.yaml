_target_: scoutrl.rewards.BonusProduct
episodic: e3b
lifelong: rnd
