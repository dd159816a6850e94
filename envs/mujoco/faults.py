"""What both backends say when a simulation goes wrong."""

BAD_ACTION_MESSAGE = "the action is NaN, infinite or huge. The policy has probably diverged."
DIVERGED_MESSAGE = (
    "the simulation diverged (a position, velocity or acceleration is NaN or huge). "
    "Give the model a smaller timestep, more damping or weaker actuators."
)
