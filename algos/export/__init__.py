"""Writing a policy as ONNX or as a torch.export program."""
