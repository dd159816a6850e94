"""Networks, their inputs and distributions, and the optimiser."""
