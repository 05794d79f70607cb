import pytest

from nemo_tune import InputError
from nemo_tune.spec import read

KEY = "3f9a1c0e7b5d4a2f8e6c1b0d9a7f5e3c"


def cluster_of(**section):
    return read({"name": "a", "workload": {"command": "true"}, "cluster": section}).cluster


@pytest.mark.parametrize(
    ("given", "gpus"),
    [
        ({"gpu": "gb200"}, 4),
        ({"gpu": "NVIDIA GB300"}, 4),
        ({"gpu": "gb200", "gpus_per_node": 2}, 2),
        ({"gpu": "b200"}, 8),
        ({"gpu": "gb200", "executor": "local"}, 1),
    ],
)
def test_a_grace_blackwell_node_has_4_gpus(given, gpus):
    cluster = cluster_of(**{"executor": "slurm"} | given)
    assert cluster.gpus_per_node == gpus


def test_an_unknown_gpu_is_the_only_error():
    with pytest.raises(InputError) as error:
        cluster_of(executor="slurm", gpu="h10")
    assert "cluster.gpus_per_node" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKEN_LEN", "4096"),
        ("MOE_TOKEN_DISPATCHER", "alltoall"),
        ("TOKEN_DROP_POLICY", "probs"),
        ("TOKEN_ROUTING", "top2"),
        ("USE_TOKEN_FUSION", "1"),
        ("EOS_TOKEN", "</s>"),
        ("BYTES_PER_TOKEN", "2"),
        ("NUM_KEY_VALUE_HEADS", "8"),
        ("NVTE_APPLY_QUERY_KEY_SCALING", "1"),
        ("DATA_JSON_KEY", "text"),
        ("NCCL_IB_PKEY", "1"),
        ("HIGH_TOKEN_RATE", "0.5"),
        ("HTTPS_PROXY", "http://proxy.example.org:8080"),
        ("GIT_COMMIT", KEY),
    ],
)
def test_a_variable_that_is_no_secret_is_public(name, value):
    assert cluster_of(env={name: value}).public_env == {name: value}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "hush") for name in ("HF_TOKEN", "hf_token_read", "MYTOKEN", "SIGNING_KEY_2")),
        *((name, "1234") for name in ("DB_PASSWORD", "SECRET_SIZE", "API_KEY_PROD", "KEY")),
        *((name, KEY) for name in ("TOKEN_FOR_UPLOADS", "MAX_TOKEN", "TOKEN_CACHE", "KEY_B64")),
        ("AWS_ACCESS_KEY_ID", "hush"),
        ("MOE_TOKEN_KEY", "hush"),
        ("TOKEN_OF_MINE", "${HOME}"),
        ("HTTPS_PROXY", "http://me:hush@proxy.example.org"),
        ("LOGIN", "hf_" + "Zq7" * 9),
    ],
)
def test_a_secret_is_never_public(name, value):
    cluster = cluster_of(env={name: value})
    assert not cluster.public_env and name in cluster.secret_env()


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"sbatch": {"clusters": "a,b"}}, "Name one"),
        ({"sbatch": {"clusters": "a"}, "hold": True}, "hold cannot reach"),
    ],
)
def test_jobs_that_could_not_be_followed_are_refused(given, said):
    with pytest.raises(InputError, match=said):
        cluster_of(executor="slurm", **given)


@pytest.mark.parametrize(
    ("cluster", "executor"),
    [
        ({}, "local"),
        ({"partition": "batch"}, "slurm"),
        ({"account": "mine", "executor": None}, "slurm"),
        ({"account": "mine", "executor": "local"}, "local"),
    ],
)
def test_an_account_or_a_partition_means_slurm(cluster, executor):
    assert cluster_of(**cluster).executor == executor


@pytest.mark.parametrize(
    "section",
    [
        {"cluster": {"sbatch": {"export": f"ALL,WANDB_API_KEY={KEY}"}}},
        {"cluster": {"srun": [f"--export=ALL,HF_TOKEN={KEY}"]}},
        {"cluster": {"image": f"docker://me:{KEY}@registry.example/nemo"}},
        {"workload": {"script": f"train.sbatch --wandb-key {KEY}"}},
    ],
)
def test_a_secret_that_a_jobs_files_would_keep_is_refused(section):
    with pytest.raises(InputError, match="holds a secret") as refusal:
        read({"workload": {"command": "true"}} | section)
    assert KEY not in str(refusal.value)


def test_a_secrets_name_is_no_secret():
    cluster = {"sbatch": {"export": "ALL,HF_TOKEN"}, "srun": "--container-env=HF_TOKEN,NGC_API_KEY"}
    assert cluster_of(**cluster).srun
