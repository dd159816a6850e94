_target_: scoutrl.rewards.llm.ReplayModel
path: ???  # a transcript.jsonl, or the directory of the search that wrote it
