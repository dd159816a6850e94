"""The order, names and colours that a user gives to a report's methods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from matplotlib.colors import is_color_like

from ...core.errors import ConfigError, did_you_mean
from .runs import Run, printable


@dataclass(frozen=True)
class Looks:
    """`order` and `colors` may call a method by its own name or by its new one."""

    order: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    colors: Mapping[str, str] = field(default_factory=dict)

    def checked(self, methods: Collection[str], tasks: Collection[str]) -> "Looks":
        """Checked against the report's `methods` and `tasks`, and with the new names throughout."""
        if not (isinstance(self.names, Mapping) and isinstance(self.colors, Mapping)):
            raise ConfigError("names and colors must map methods to text, such as names={ppo:Baseline}.")
        names = {
            _known("names", old, [*methods, *tasks]): printable(str(new)) for old, new in self.names.items()
        }
        shown = [names.get(method, method) for method in methods]
        for kind, new in {"methods": shown, "tasks": [names.get(task, task) for task in tasks]}.items():
            for name in new:
                if new.count(name) > 1:
                    raise ConfigError(f"names would call two {kind} {name!r}, which would mix their runs.")

        def new_name(key: str, method: object) -> str:
            return str(method) if str(method) in shown else names[_known(key, method, methods)]

        for color in self.colors.values():
            if not is_color_like(color):
                raise ConfigError(f"colors: {color!r} is no colour. Give a name such as red, or '#0072B2'.")
        order = [self.order] if isinstance(self.order, str) else self.order
        return Looks(
            [new_name("order", method) for method in order],
            names,
            {new_name("colors", method): color for method, color in self.colors.items()},
        )

    def renamed(self, methods: Mapping[str, list[Run]]) -> dict[str, list[Run]]:
        return {self.names.get(method, method): runs for method, runs in methods.items()}


def _known(key: str, method: object, methods: Collection[str]) -> str:
    if str(method) not in methods:
        hint = did_you_mean(str(method), methods) or f" Choose from: {', '.join(sorted(methods))}."
        raise ConfigError(f"{key}: {method!r} is not among the methods.{hint}")
    return str(method)
