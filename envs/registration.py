"""The ids that this package adds to Gymnasium's registry."""

from gymnasium.envs import registration

CRAFTER = "Crafter-v0"
_LONG_MULTI_ROOM = "MiniGrid-MultiRoom-N12-S10-v0"
_OWN_IDS = (
    "Curling-v0",
    "Curling-v1",
    "HardMaze-v0",
    "RedundantArm-v0",
    "RecurringBandits-v0",
    "NoisyRooms-v0",
)
_ENTRY_POINT = f"{__package__}.native.single:SingleEnv"


def register_own_ids() -> None:
    if CRAFTER not in registration.registry:
        registration.register(CRAFTER, f"{__package__}.crafter.env:CrafterEnv", max_episode_steps=10_000)
    if _LONG_MULTI_ROOM not in registration.registry:
        rooms = {"minNumRooms": 12, "maxNumRooms": 12, "maxRoomSize": 10}
        registration.register(_LONG_MULTI_ROOM, "minigrid.envs:MultiRoomEnv", kwargs=rooms)
    # These end by themselves, and the arenas give a reward only then, so they get no time limit from outside.
    for env_id in _OWN_IDS:
        if env_id not in registration.registry:
            registration.register(env_id, _ENTRY_POINT, kwargs={"task": env_id})
