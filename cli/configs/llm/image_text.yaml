_target_: scoutrl.rewards.llm.ImageTextModel
