_target_: scoutrl.rewards.llm.LocalModel
