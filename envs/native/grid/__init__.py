"""The MiniGrid families: one set of rules, and a level generator for each."""
