_target_: scoutrl.rewards.Program
path: ???  # a Python file that defines `reward(s, action, prev, memory)`
