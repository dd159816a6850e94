defaults:
  - quiet_hydra
  - _self_

env: null                # an id, or module:Name
env_kwargs: {}           # for its constructor
wrappers: null           # Gymnasium wrappers, like [ClipAction,{FrameStackObservation:{stack_size:4}}]
seconds: 10              # how long to play it at most
timeout: 120             # when to interrupt one that hangs (s)
