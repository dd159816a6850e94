"""Running a verb under Hydra, with the rough edges of its grammar and its errors taken off."""

import argparse
import contextlib
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ..core.errors import ConfigError, StorageError, did_you_mean, missing_extra
from ..core.text import read_text
from .configs import CONFIGS
from .launch.sweeps import serving_sweeps
from .overrides import decode_text, prepare_override, split_flags
from .process import exit_on_mistake, prepare_process


def verb_main(verb: str) -> Callable[[Callable[[dict[str, Any]], Any]], Callable[[Sequence[str]], None]]:
    """Turn a function of a verb's config, as plain values, into one of the command's arguments."""

    def decorate(job: Callable[[dict[str, Any]], Any]) -> Callable[[Sequence[str]], None]:
        with_config = functools.wraps(job)(lambda config: job(resolved(config, verb)))

        @functools.wraps(job)  # so that it is pickled by its name, for a suite's jobs
        def main(arguments: Sequence[str]) -> None:
            run_verb(verb, with_config, arguments)

        return main

    return decorate


def run_verb(verb: str, job: Callable[[DictConfig], Any], arguments: Sequence[str]) -> None:
    """Hand `arguments` to Hydra, which calls `job` once, or once for each run of a sweep."""
    has_login = any(re.search(r"llm\.base_url=.*//[^/]*@", each) for each in arguments)
    if has_login and any(each in ("-m", "--multirun") or "hydra/launcher" in each for each in arguments):
        raise ConfigError(
            "Launchers keep the command line in their files, so llm.base_url must hold no login. "
            "Put that address in OPENAI_BASE_URL or ANTHROPIC_BASE_URL instead."
        )
    prepare_process()
    flags, overrides = split_flags(arguments)
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    overrides = [prepare_override(override, sweeping) for override in overrides]
    if not any(override.startswith("hydra.sweep.dir=") for override in overrides):
        # A launcher's files go there.
        parents = [each for each in overrides if each.startswith(("run_dir='", 'run_dir="'))]
        overrides += [each.replace("run_dir", "hydra.sweep.dir", 1) for each in parents if "','" not in each]
    for folder in (each.partition("=")[2] for each in arguments if sweeping and each.startswith("run_dir=")):
        if os.path.isfile(os.path.expanduser(folder)):
            raise ConfigError(f"run_dir={folder} is a file, and a sweep needs a folder.")
    OmegaConf.register_new_resolver("text", decode_text, replace=True)
    Plugins.instance()  # registers the readers
    SourcesRegistry.instance().resolve("file").load_config = _load_config_file  # type: ignore[method-assign]
    # If a mistake reached Hydra, it would print the whole command before the message.
    job = _explaining_mistakes(job, verb) if sweeping else exit_on_mistake()(job)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints a traceback and exits before we can explain
    own_arguments, sys.argv = sys.argv, [f"scoutrl {verb}", *overrides, *flags]
    try:
        with serving_sweeps(), _help_unchecked():
            hydra.main(config_path=str(CONFIGS), config_name=verb, version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(_explain(error, verb)) from error
    except (PermissionError, NotADirectoryError) as error:  # from Hydra's own folder for a sweep
        if not sweeping:
            raise
        raise StorageError(f"Cannot use {error.filename}: {error.strerror}.") from error
    finally:
        sys.argv = own_arguments


@contextlib.contextmanager
def _help_unchecked() -> Iterator[None]:
    """From Python 3.14, argparse refuses help that is not a string, which Hydra 1.3 gives to one flag."""
    parser: Any = argparse.ArgumentParser
    parser._check_help = lambda self, action: None  # hides the method of its base class
    try:
        yield
    finally:
        del parser._check_help


def resolved(config: DictConfig, verb: str) -> dict[str, Any]:
    """The config as plain values. A user's own top-level file may leave keys out, but not invent any."""
    values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    defaults = defaults_of(verb)
    for key in values:
        if key not in defaults:
            raise ConfigError(_unknown_key(str(key), verb))
    return defaults | {str(key): value for key, value in values.items()}


def _explaining_mistakes(job: Callable[[DictConfig], Any], verb: str) -> Callable[[DictConfig], Any]:
    """In a sweep an error ends only its own run, so it must be put into words there."""

    @functools.wraps(job)
    def explained(config: DictConfig) -> Any:
        try:
            return job(config)
        except (HydraException, OmegaConfBaseException) as error:
            raise ConfigError(_explain(error, verb)) from error

    return explained


def defaults_of(verb: str) -> dict[str, Any]:
    defaults: dict[str, Any] = yaml.safe_load((CONFIGS / f"{verb}.yaml").read_text(encoding="utf-8"))
    groups = [name for entry in defaults.pop("defaults") if isinstance(entry, dict) for name in entry]
    return dict.fromkeys(groups) | defaults


def _load_config_file(self: ConfigSource, config_path: str) -> ConfigResult:
    """In place of Hydra's reader, which silently misses `# @package` after a BOM, a comment or `---`."""
    path = Path(self.path, self._normalize_file_name(config_path))
    if not path.exists():
        raise ConfigLoadError(f"Config not found: {path}")
    text = read_text(path)
    try:
        if not isinstance(yaml.compose(text), yaml.MappingNode | yaml.SequenceNode | None):
            raise ConfigError(f"{path} must hold `key: value` lines, with a space after each colon.")
        config = OmegaConf.create(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}," if mark else path
        raise ConfigError(f"{place} is not valid YAML: {getattr(error, 'problem', error)}.") from error
    opening = itertools.takewhile(
        lambda line: line.strip()[:1] in "#" or line.strip() == "---", text.splitlines()
    )
    header = self._get_header_dict("\n".join(line for line in opening if re.match(r"\s*#\s*@package", line)))
    return ConfigResult(config=config, path=f"file://{self.path}", provider=self.provider, header=header)


def _unknown_key(key: str, verb: str) -> str:
    known = list(defaults_of(verb))
    if "algo" in known:
        from .registry import algorithm_keys

        known += algorithm_keys()
    if key == "level_seeds" and "env_kwargs" in known:
        return "level_seeds is an argument of the environment. Write env_kwargs.level_seeds=."
    hint = f" Did you mean algo.{key}?" if f"algo.{key}" in known else did_you_mean(key, known)
    return f"scoutrl {verb} has no key {key!r}.{hint or f' See scoutrl {verb} --help.'}"


def _explain(error: Exception, verb: str) -> str:
    message = str(error).strip()
    if isinstance(error, MissingConfigException) and error.missing_cfg_file == "hydra/sweeper/optuna":
        return str(missing_extra("hydra/sweeper=optuna", "optuna"))
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        hint = did_you_mean(name, error.options) or f" Choose from: {', '.join(error.options)}."
        return f"There is no {group or 'config'} named {name!r}.{hint}"
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        return f"There is no config named {error.missing_cfg_file!r}. Give its folder with --config-dir."
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override.lstrip('+')!r}. Write key=value, and quote text: key=\"'a (b)'\"."
        )
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no default. Add {error.full_key}=... to the command."
    if (unknown := re.match(r"Could not override '([^']*)'", message)) and unknown[1] not in defaults_of(
        verb
    ):
        return _unknown_key(unknown[1], verb)
    if ambiguous := re.match(r"Ambiguous value for argument '\+*([^=]*)=(.*)'", message):
        key, values = ambiguous.groups()
        return f"{key}={values} has several values. Add -m to sweep, or write {key}=[{values}] for a list."
    return " ".join(message.split("\n\n")[0].split())
