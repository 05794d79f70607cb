"""What a job takes of its nodes, on real Slurm, whose nodes have 8 GPUs and 64 CPUs."""

import re
from dataclasses import replace

import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.launch import Job, Site, launcher_for
from nemo_tune.launch.slurm.resources import node_gpus_in, segment
from nemo_tune.spec import read
from tests.servers import rare, shell
from tests.studies import until

WHOLE, ALL_CPUS, DEFAULT = ("64", "500G"), ("64", "64G"), ("8", "8G")
QOS = "sacctmgr -i modify qos normal set MaxTRESPerJob="
PARTITION = "scontrol update partition=gpu "


def taken(jobs):
    """The CPUs and the memory of a job that has run."""
    jobs.start()
    assert jobs.status("ended").exit_code == 0
    job = shell(f"scontrol show job {jobs.launcher.find(jobs.job)}")
    jobs.launcher.close()
    return re.search(r"TRES=cpu=(\d+),mem=(\w+)", job).groups()


@pytest.mark.parametrize(
    ("cluster", "wanted"),
    [
        ({"gpus_per_node": 8}, WHOLE),
        ({"gpus_per_node": 4, "gpu": "gb200"}, ("4", "4G")),
        ({"gpus_per_node": 8, "sbatch": {"exclusive": False}}, DEFAULT),
        ({"gpus_per_node": 8, "sbatch": {"mem-per-cpu": "2G"}}, ("64", "128G")),
        rare({"gpus_per_node": 8, "gpu": "cpu"}, DEFAULT),
    ],
)
def test_all_of_a_nodes_gpus_come_with_the_whole_node(new_jobs, slurm, cluster, wanted):
    assert taken(new_jobs("true", **cluster)) == wanted


@pytest.mark.parametrize(
    ("limit", "hold", "wanted"),
    [
        (f"{QOS}cpu=32", False, DEFAULT),
        (f"{QOS}mem=100000", True, ALL_CPUS),
        (f"{PARTITION}MaxCPUsPerNode=32", False, DEFAULT),
        rare(f"{PARTITION}MaxMemPerNode=100000", False, ALL_CPUS),
    ],
)
def test_a_job_takes_what_the_cluster_allows(new_jobs, slurm, caplog, limit, hold, wanted):
    shell(limit)
    try:
        if limit.startswith(QOS):
            held = "scontrol show assoc_mgr flags=qos"
            until(lambda: f"MaxTRESPJ={limit.removeprefix(QOS)}" in shell(held))
        assert taken(new_jobs("true", gpus_per_node=8, hold=hold)) == wanted
    finally:
        shell(f"{QOS}cpu=-1,mem=-1; {PARTITION}MaxCPUsPerNode=UNLIMITED MaxMemPerNode=0")
    assert "Slurm gives no job all of a node's" in caplog.text
    later = new_jobs("true", gpus_per_node=8)  # as for a chain, which no driver watches
    later.launcher.write(replace(later.job, folder="later"))
    assert "--mem=0" not in (later.folder.parents[1] / "later/job.sbatch").read_text()


def test_a_sites_own_rule_is_heeded_in_any_words(new_jobs, slurm, wrap):
    wrap("sbatch", '[[ $* = *--exclusive* ]] && echo "No, ask Ops." >&2 && exit 1; exec $real "$@"')
    jobs = new_jobs("true", gpus_per_node=8)
    assert jobs.launcher.check(jobs.job)
    assert taken(new_jobs("true", gpus_per_node=8)) == DEFAULT


def test_a_refusal_for_another_reason_costs_no_share(new_jobs, slurm):
    jobs = new_jobs("true", gpus_per_node=8)
    jobs.job = replace(jobs.job, avoid=("node1", "node2", "node3", "node4"))
    assert taken(jobs) == WHOLE


@pytest.mark.parametrize(
    ("partition", "gpus"), [(None, 4), ("mixed", 8), ("small,mixed", 8), ("cpu", None)]
)
def test_a_node_is_the_partitions_largest(partition, gpus):
    sinfo = "small* gpu:a100:4(S:0,1),shard:16\nmixed gpu:4\nmixed gpu:a:2,gpu:b:6\ncpu (null)\n"
    assert node_gpus_in(sinfo, partition) == gpus


def experts(tmp_path, nodes, ep, **cluster):
    workload = {"framework": "bridge", "recipe": "deepseek_v3", "global_batch_size": nodes * 32}
    space = {"switches": "recipe", "tp": 1, "pp": 1, "cp": 1, "etp": 1, "vp": None, "ep": ep}
    space |= {"moe_dispatcher": "flex", "deepep": False}
    cluster |= {"executor": "slurm", "gpu": "gb200", "nodes": nodes}
    spec = read({"workload": workload, "space": space, "cluster": cluster, "output": tmp_path})
    space = build_space(spec)
    return Site(space.spec), space


@pytest.mark.parametrize(("nodes", "ep", "size"), [(144, 64, 16), (144, 8, 18), (72, 32, 8)])
def test_a_segment_holds_whole_hybrid_ep_groups(tmp_path, nodes, ep, size):
    site, space = experts(tmp_path, nodes, ep)
    assert segment(site, Job("t-0", "trials/0", space.valid[0])) == size


def test_a_held_allocations_segments_suit_every_trial(tmp_path):
    site, space = experts(tmp_path, 144, [8, 64], hold=True)
    assert segment(site, launcher_for(site, space, "uid")._whole) == 16
