defaults:
  - llm: null
  - quiet_hydra
  - _self_

goal: null               # what a finished task looks like, in a sentence
failure: null            # for llm=image_text: what an unfinished one looks like
videos: null             # a video of one episode, a folder of them, or a list
dataset: null            # or a dataset whose observations hold images
columns: {}              # the dataset's names for ours
episodes: 20             # the most that are judged
frames: 30               # of each episode, evenly spaced
seed: 0                  # decides the order in which they are shown
out: runs/progress       # for the values, a sheet of frames and the model's answers
