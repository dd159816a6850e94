"""Any Gymnasium environment as a batch, in this process or in workers.

Only `env.py` imports torch, so that workers start quickly and stay small.
"""
