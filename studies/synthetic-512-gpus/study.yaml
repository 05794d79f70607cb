# SYNTHETIC: the table is made up, and says nothing of real GPUs. It shows a search for a 70B model
# on 512 GPUs in seconds, with no cluster. benchmarks/search/synthetic.py writes it.
name: synthetic-512-gpus
workload:
  model: {layers: 80, hidden: 8192, ffn_hidden: 28672, heads: 64, kv_heads: 8, vocab: 128256}
  seq_length: 8192
  global_batch_size: 512
cluster:
  executor: replay
  table: table.csv
  nodes: 64
  gpus_per_node: 8
  gpu: h100
