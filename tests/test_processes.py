"""Two processes on gloo, and runs that are killed."""

import subprocess
import sys
from pathlib import Path

import oracles
import psutil
import pytest
import test_trainer
import torch
import unequal
from helpers import ROOT, TINY, gradient, papermill, relative_error, toy_model, train, wait_until, weights

from genolib import lm
from genolib.training import checkpoints, launch


def test_two_processes_give_one_batchs_gradient():
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*torchrun, ROOT / "tests/unequal.py", "found.pt"], check=True, timeout=300)
    results, trainer_step = torch.load("found.pt")
    assert len(results) == 6
    for (reduction, _), (loss, found) in results.items():
        network = toy_model().network
        wanted = oracles.mean_loss(network, unequal.SEQUENCES, 3, by_sequence=reduction == "sequence")
        wanted.backward()
        assert loss == pytest.approx(wanted.item(), rel=1e-5)
        assert relative_error(found, gradient(network)) < 1e-5
    assert relative_error(trainer_step, test_trainer.wanted_gradient()) < 1e-5


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("processes", [1, 2])
def test_a_killed_run_leaves_nothing_behind_and_resumes_exactly(tmp_path, mixed, processes):
    settings = TINY | {"sequences": mixed.name, "steps": 300, "checkpoint_every": 5, "processes": processes}
    whole = train(out_dir="whole", **settings)
    running = papermill(tmp_path, out_dir="cut", **settings)
    wait_until(lambda: running.poll() is not None or checkpoints.latest(tmp_path / "cut"))
    children = psutil.Process(running.pid).children(recursive=True)
    assert len(children) >= (1 if processes == 1 else 4)
    # In the middle of a checkpoint.
    wait_until(lambda: any(tmp_path.glob("cut/checkpoints/.step-*")), 60)
    # Alone, the kernel dies in mid-write. With two, only papermill does, and the others must notice.
    for process in [*children, running] if processes == 1 else [running]:
        process.kill()
    running.wait()
    wait_until(lambda: not any(map(is_alive, children)), 60)
    assert 0 < checkpoints.read_state(checkpoints.latest(tmp_path / "cut")).step < 300
    assert not (tmp_path / "cut/metrics.json").exists()
    torch.testing.assert_close(weights(train(out_dir="cut", **settings)), weights(whole), rtol=0, atol=0)


def test_the_second_process_raises(genome, monkeypatch):
    Path("failing.py").write_text(
        "import os\n"
        "from genolib.lm.training import build_objective\n"
        "def build(settings, folder):\n"
        "    objective = build_objective(settings, folder)\n"
        "    if os.environ['RANK'] == '1':\n"
        "        objective.register_forward_hook(lambda _, given, __: 1 / 0 if given[1] == 3 else None)\n"
        "    return objective\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    run = lm.start_training(lm.TrainSettings(**TINY, sequences=genome, processes=2))
    lm.load_data(run)
    with pytest.raises(launch.WorkerError, match="Process 1 failed: ZeroDivisionError"):
        launch.fit(run, __import__("failing").build)
    assert not (run / "metrics.json").exists()
    assert not [child for child in psutil.Process().children(recursive=True) if "genolib" in str(child.cmdline())]
