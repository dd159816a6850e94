defaults:
  - quiet_hydra
  - _self_

runs: ???                # a folder to search, a run directory, a quoted glob, or a list [a,b]
out: null                # the folder to write into; by default `report` in the first of runs
metric: null             # a key of summary.json; by default the label's, else eval_return or qd_score
evaluation: null         # the name of a result of `scoutrl eval` to score by, or a list of them
baseline: null           # a method to compare the others with; by default every pair is compared
order: []                # methods to show first, in this order; the others follow, best first
names: null              # what to call methods or tasks: "names={ppo:Baseline,ppo + rnd:RND}"
colors: null             # their colours: "colors={RND:red}"
title: null              # the page's heading
repetitions: 10000       # bootstrap resamples
seed: 0                  # of the resampling
