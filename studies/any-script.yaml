# yaml-language-server: $schema=../docs/study.schema.json
# Any training script in place of a recipe. Put your own script and its flags in the command.
# It runs once per GPU, with each {knob} and {steps} filled in, and must log every step.
name: any-script
workload:
  command: >-
    python train.py --tp {tp} --micro-batch-size {micro_batch_size}
    --global-batch-size {global_batch_size} --seq-length {seq_length} --steps {steps}
    {recompute} --bucket-mb {bucket_mb}
  words: # what stands for each value of a knob: one word, several or none
    recompute: {none: "", full: --checkpoint-activations all}
  # The rules and the estimates need to know what the command trains.
  model: {layers: 16, hidden: 2048, ffn_hidden: 8192, heads: 32, kv_heads: 8, vocab: 128256}
  seq_length: 4096
  global_batch_size: 128
cluster:
  executor: slurm
  account: my-account
  partition: batch
  nodes: 2
  gpus_per_node: 8
  gpu: h100
  time: "1:00:00"
  image: nvcr.io#nvidia/pytorch:25.09-py3
  sbatch: {exclusive: true, mem: 0}
space:
  tp: [1, 2]
  micro_batch_size: [1, 2, 4]
  recompute: [none, full]
  bucket_mb: [25, 200] # a knob of the script's own
search:
  budget: {trials: 15, gpu_hours: 60}
