# yaml-language-server: $schema=../docs/study.schema.json
# Llama 3.1 405B on C4 in the manner of MLPerf: tune, then `nemo-tune train` runs the winner
# from several seeds, each as a chain of jobs. You drive it from your own machine, over SSH.
# Every path is the cluster's. C4 must be preprocessed for Megatron with this tokenizer.
name: llama31-405b-c4
workload:
  recipe: llama31_405b
  seq_length: 8192
  global_batch_size: 1152
  tokenizer: /shared/c4/tokenizer
  data:
    files: # each without .bin or .idx, and its weight
      /shared/c4/c4-train.en_6_text_document: 50
      /shared/c4/c4-train.en_7_text_document: 50
    index_folder: /shared/c4/index
cluster:
  executor: slurm
  account: my-account
  partition: batch
  nodes: 72
  gpus_per_node: 8
  gpu: h100
  time: "2:00:00"
  image: nvcr.io#nvidia/nemo:25.11.01
  sbatch: {exclusive: true, mem: 0}
  ssh: {host: login.example.com, job_folder: /shared/nemo-tune}
space:
  switches: nvidia
  tp: 8
  pp: [8, 9, 18]
  cp: [1, 2, 4]
  vp: [1, 2, 7, 8]
  precision: [bf16, fp8]
objective:
  steps: [10, 20] # a step should take about a minute on 576 GPUs, so the window is early
search:
  budget: {trials: 10, gpu_hours: 3000}
train:
  experiments: 3
  seeds: [1234] # the other two are generated and recorded
  start_from: /shared/checkpoints/llama31-405b # a NeMo checkpoint
  weights_only: true
  jobs: 3
  steps: 400
  time: "4:00:00"
  checkpoint_folder: /shared/checkpoints/llama31-405b-c4
