"""The parts that PPO holds: how its networks are unrolled, its advantages, and its fused kernel."""
