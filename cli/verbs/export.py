"""`scoutrl export`."""

import os
from pathlib import Path
from typing import Any, Literal

from ...algos import export_policy
from ...algos.export.files import SUFFIXES, takes_float64
from ...algos.export.graph import input_ports, output_ports
from ...algos.loading import load_with_controller
from ...core.errors import ConfigError
from ...core.run.directory import RunDirectory
from ...core.settings import checked
from ...core.text import aligned
from ...envs.gymnasium.wrappers import wrapper_text
from ..hydra_app import verb_main
from ..registry import build_encoder


@verb_main("export")
def main(values: dict[str, Any]) -> None:
    if values["run"] is None:
        raise ConfigError("Say which run directory or policy file to export, such as run=runs/hopper.")
    path = Path(str(values["run"])).expanduser()
    policy = load_with_controller(path, encoder=build_encoder(values["encoder"]), near=values["near"])
    source = RunDirectory(path).policy_file if path.is_dir() else path
    destination = _destination(source, values["out"], values["format"])
    file = export_policy(
        policy, destination, deterministic=values["deterministic"], float64=values["float64"]
    )
    print(f"Wrote {file}, checked against policy.act.")
    inputs = input_ports(policy, takes_float64(file, values["float64"]))
    outputs = output_ports(policy, policy.is_greedy(values["deterministic"]))
    for title, ports in (("Inputs", inputs), ("Outputs", outputs)):
        rows = [
            (port.name, f"{port.dtype} ({', '.join(map(str, ('batch', *port.shape)))})", port.meaning)
            for port in ports
        ]
        print(f"{title}:\n{aligned(rows)}")
    run = RunDirectory.of(path)
    is_of_run = run.config_file.exists() and run.checkpoint_file.exists() and run.is_own_policy(source)
    config = run.read_config() if is_of_run else {}
    for port, columns in config.get("dataset_columns", {}).items():
        print(f"The {port} is these columns of the dataset, in order: {', '.join(columns)}.")
    if wrappers := config.get("wrappers"):
        print(f"The policy was trained under these wrappers: {', '.join(map(wrapper_text, wrappers))}.")
        print("The file holds none of them but NormalizeObservation, so apply the others around it.")


def _destination(source: Path, out: Any, format_name: Any) -> Path:
    suffix = SUFFIXES[checked("format", format_name or "onnx", Literal["onnx", "torch"])]
    if out is None:
        return source.with_suffix(suffix)
    file = Path(str(out)).expanduser()
    if file.is_dir() or str(out).endswith(("/", os.sep)):
        return file / source.with_suffix(suffix).name
    if format_name and file.suffix != suffix:
        raise ConfigError(f"With format={format_name}, out must end in {suffix}; got {file}.")
    return file
