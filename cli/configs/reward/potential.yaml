_target_: scoutrl.rewards.PotentialShaping
potential: ???  # the name of a field; `scoutrl list env=...` shows them
