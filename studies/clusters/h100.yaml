# A Slurm cluster of 8 × H100 nodes, which a study takes with `cluster: clusters/h100.yaml`.
# Make it yours, then run `nemo-tune check` on a study. It needs no edit for `plan`.
executor: slurm
account: my-account
partition: batch
nodes: 1
gpus_per_node: 8
gpu: h100
time: "1:00:00" # the longest that one job may run
image: nvcr.io#nvidia/nemo:25.11.01
sbatch: {exclusive: true, mem: 0} # whole nodes, so that no neighbour disturbs the timing
