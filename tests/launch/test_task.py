"""What a task does before its command, with stand-ins for nvidia-smi and numactl."""

import json
import socket

import pytest

from nemo_tune.frameworks.numa import binds_to_numa
from nemo_tune.spec import read
from nemo_tune.tasks.check import checks
from tests.studies import script_study

# GPUs 0 to 3 are next to the first socket, and 4 to 7 next to the second.
NVIDIA_SMI = """\
gpu=${!#}
[ "$1" = topo ] && exec echo "NUMA IDs of closest CPU: $((gpu / 4))"
echo 'NVIDIA H100 80GB HBM3, MEMORY'"""
NUMACTL = 'export BOUND="$1 $2"; shift 2; exec "$@"'
SAY = "echo rank $RANK $BOUND"


def lines_of(jobs):
    jobs.start()
    assert jobs.status("ended").exit_code == 0
    return sorted(jobs.log().splitlines())


@pytest.mark.parametrize(("printed", "memory_gb"), [("81559", 79.6), ("[N/A]", None)])
def test_the_log_names_the_hardware_once(new_jobs, wrap, printed, memory_gb):
    wrap("nvidia-smi", NVIDIA_SMI.replace("MEMORY", printed))
    (line,) = lines_of(new_jobs("true", executor="local", gpus_per_node=2))
    told = json.loads(line.removeprefix("nemo-tune hardware: "))
    assert told.pop("node") == socket.gethostname()
    assert told == {"gpu": "NVIDIA H100 80GB HBM3", "gpu_memory_gb": memory_gb}


ROCMINFO = """cat <<END
Agent 1
  Name:                    AMD EPYC 9654
  Marketing Name:          AMD EPYC 9654
  Device Type:             CPU
      Size:                    1584972000(0x5e78b8e0) KB
Agent 2
  Name:                    gfx942
  Marketing Name:          AMD Instinct MI300X
  Device Type:             GPU
    L1:                      32(0x20) KB
  Cacheline Size:          128(0x80)
      Size:                    201310208(0xbffc000) KB
      Size:                    64(0x40) KB
      Name:                    amdgcn-amd-amdhsa--gfx942
END"""


def test_amds_gpus_are_named_and_get_nothing_of_nvidias(new_study, wrap):
    wrap("rocminfo", ROCMINFO)
    study = new_study(cluster={"gpu": "mi300x", "numa_binding": True})
    assert list(checks(study.spec, with_job=True))[-1][1].endswith("on AMD Instinct MI300X.")
    assert not binds_to_numa(study.spec)
    study.edit(cluster={"gpu": "h100"})
    assert "got AMD Instinct MI300X with 192 GB" in list(checks(study.spec, with_job=True))[-1][1]


def test_a_job_with_other_gpus_on_one_node_runs_again_without_it(new_study, slurm, wrap):
    odd = "[ $SLURMD_NODENAME = node2 ] && exec echo 'NVIDIA A100, 81920'"
    wrap("nvidia-smi", f"{odd}; echo 'NVIDIA H100, 81559'")
    stored = script_study(new_study, "steps $1", [1], slurm=True, cluster={"nodes": 3}).run()
    mixed, again = stored.records
    assert "node2" in mixed.nodes and "node2" not in again.nodes
    assert stored.winner.number == again.number and not stored.state.doubts


def test_with_no_working_gpu_nothing_is_said_or_bound(new_jobs, wrap):
    wrap("nvidia-smi", "echo 'NVIDIA-SMI has failed, it found no driver.'; exit 9")
    wrap("numactl", NUMACTL)
    assert lines_of(new_jobs(SAY, executor="local", numa_binding=True)) == ["rank 0"]


@pytest.mark.parametrize("is_allowed", [True, False])
def test_each_rank_is_bound_next_to_its_own_gpu(new_jobs, wrap, is_allowed):
    wrap("nvidia-smi", NVIDIA_SMI)
    wrap("numactl", NUMACTL if is_allowed else "echo 'set_mempolicy: not permitted'; exit 1")
    env = {"CUDA_VISIBLE_DEVICES": "5,2"}
    jobs = new_jobs(SAY, executor="local", gpus_per_node=2, numa_binding=True, env=env)
    bound = ["rank 0 --cpunodebind=1 --membind=1", "rank 1 --cpunodebind=0 --membind=0"]
    assert lines_of(jobs)[1:] == (bound if is_allowed else ["rank 0", "rank 1"])


def test_a_recipe_is_bound_by_default_and_a_command_is_not():
    def spec(workload, **cluster):
        return read({"name": "a", "workload": workload, "cluster": cluster})

    recipe = {"recipe": "llama3_8b"}
    assert binds_to_numa(spec(recipe))
    assert not binds_to_numa(spec(recipe, numa_binding=False))
    assert not binds_to_numa(spec(recipe, gpu="cpu"))
    assert not binds_to_numa(spec({"command": "true"}))


def test_a_relative_python_starts_at_the_studys_folder(new_jobs):
    site = new_jobs(python="../venv/bin/python").site
    assert site.python == str(site.spec.folder.parent / "venv/bin/python")
    assert new_jobs(python="venv/bin/python", image="/a.sqsh").site.python == "venv/bin/python"
