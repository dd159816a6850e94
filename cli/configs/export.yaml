defaults:
  - quiet_hydra
  - _self_

run: null                # a run directory, a policy file or a Stable-Baselines3 agent
format: null             # onnx, or torch for torch.export; by default what `out` ends in, else onnx
out: null                # a file or a folder; by default policy.onnx or policy.pt2 in the run directory
deterministic: null      # true for greedy actions, false for sampled; by default the policy's own choice
float64: null            # true takes float64 observations as they are; by default ONNX takes float32
near: null               # for a population method: the policy nearest this place, like [0.8,-0.8]
encoder: null            # for a policy with your own network: encoder._target_=module.Class
