_target_: scoutrl.rewards.llm.OpenAIModel
model: gpt-5.5  # for a server of your own, set base_url and its name for the model
