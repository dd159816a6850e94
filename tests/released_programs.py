"""How each run in fixtures/released/programs.zip was started, with the first release. Never write those anew.

That release stored other fields, terms or memories for these programs than today's compiler needs.
"""

import textwrap

from scoutrl import algos, rewards

COUNT = 'memory["t"] = memory.get("t", 0) + 1\n'
BODIES = {
    "dead_term": COUNT
    + 'if int(s.angle) % 4 > 5:\n    memory["other"] = s.angle\n    return {"dead": 1.0}\n'
    + 'return {"time": memory["t"], "speed": s.angular_velocity - prev.angular_velocity + action[0]}',
    "lost_write": 'timer = memory.setdefault("timer", np.zeros(2))\n'
    "view = timer[:1]\nview += s.angular_velocity > 0\n"
    'return {"timer": timer[0], "speed": s.angular_velocity}',
    "fewer_terms": COUNT
    + 'if isinstance(action[0], int) and s.angular_velocity > 0:\n    return {"dead": 1.0}\n'
    + 'return {"time": memory["t"]}',
    "more_terms": COUNT
    + "total = np.zeros(2)\nview = total[:1]\nview += s.angular_velocity\n"
    + 'if total[0] > 0:\n    return {"found": 1.0}\nreturn {"time": memory["t"] + s.angular_velocity}',
    "unread_field": COUNT + 'memory["unread"] = s.angle\nreturn memory["t"]',
    "unstored_field": COUNT
    + "total = np.zeros(1)\nalias = total\nalias += s.angle\n"
    + 'return total[0] + memory["t"]',
    "unscorable": "total = np.zeros(1)\nalias = total\nalias += s.angle\n"
    "return total[0] + s.angular_velocity",
}
SOURCES = {
    name: "def reward(s, action, prev, memory):\n" + textwrap.indent(body, "    ")
    for name, body in BODIES.items()
}
TASK = {"env_kwargs": {"max_episode_steps": 15}, "num_envs": 2, "device": "cpu"}


def sac(name, in_a_sum=False, buffer_size=2000, **settings):
    def build(run):
        reward = rewards.Program(source=SOURCES[name])
        reward = rewards.Sum(rewards.PotentialShaping("angular_velocity"), reward) if in_a_sum else reward
        config = algos.SAC.Config(
            warmup_steps=60, batch_size=8, buffer_size=buffer_size, hidden=(4,), **settings
        )
        return algos.SAC("Pendulum-v1", config, reward=reward, run_dir=run, **TASK)

    return name, build


RUNS = {
    "dead_term": sac("dead_term"),
    "wrapped_around": sac("dead_term", buffer_size=61),
    "lost_write": sac("lost_write", in_a_sum=True),
    "fewer_terms": sac("fewer_terms"),
    "more_terms": sac("more_terms"),
    "unread_field": sac("unread_field"),
    "unstored_field": sac("unstored_field"),
    "unscorable": sac("unscorable", priority_exponent=0.6),
}
