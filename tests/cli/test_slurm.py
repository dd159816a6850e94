"""The Slurm launcher, against shell scripts that stand in for Slurm's commands."""

import os
import sys
from pathlib import Path

import pytest

from scoutrl.cli.hydra_app import run_verb
from scoutrl.cli.launch import launch

pytest.importorskip("submitit")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Slurm needs POSIX")

# Each query takes the next line of `states`. A job runs when that is RUNNING, and is then gone.
COMMANDS = {
    "sbatch": 'cp "$1" job.sh; echo job >> submitted; echo "Submitted batch job $(wc -l < submitted)"',
    "srun": 'shift 5; exec "$@"',  # past --unbuffered, --output FILE and --error FILE
    "scancel": "",
    "squeue": """
        job=$(($(wc -l < submitted))); state=$(head -n 1 states); tail -n +2 states > rest; mv rest states
        case $state in
            RUNNING) SLURM_JOB_ID=$job SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 \\
                bash job.sh > log 2>&1;;
            UNREACHABLE) exit 1;;
            ?*) echo "$job $state";;
        esac""",
    "sacct": "exit 1",
}


@pytest.fixture
def run_on_slurm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("scoutrl.cli.launch.submitit_launcher._SECONDS_BETWEEN_QUERIES", (0, 0))
    monkeypatch.setattr("scoutrl.cli.launch.scheduling.POLL_SECONDS", 0)
    for name, script in COMMANDS.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o700)

    def run(*states):
        Path("states").write_text("".join(f"{state}\n" for state in states))
        results, launcher = [], ["hydra/launcher=submitit_slurm", "hydra.launcher.partition=long"]
        run_verb("inspect", lambda _: results.extend(launch(abs, [-7])), launcher)
        return results[0], len(Path("submitted").read_text().split())

    return run


def test_a_job_that_may_still_run_is_not_submitted_again(run_on_slurm):
    waiting = ["PENDING", *["SUSPENDED", "UNREACHABLE"] * 2, "SUSPENDED", "SUSPENDED", "PREEMPTED", "PENDING"]
    assert run_on_slurm(*waiting, "RUNNING") == (7, 1)
    assert "--partition=long" in Path("job.sh").read_text()


def test_without_sacct_a_killed_job_is_submitted_again_and_at_last_fails(run_on_slurm):
    failure, submissions = run_on_slurm("PENDING", "CANCELLED", "CANCELLED")
    assert submissions == 3 and "died 3 times" in failure.message and ".submitit" in failure.message
