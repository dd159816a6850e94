_target_: scoutrl.rewards.llm.AnthropicModel
model: claude-sonnet-5-5
