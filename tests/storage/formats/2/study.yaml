name: format-2
workload:
  model: {layers: 8, hidden: 4096, heads: 32}
  seq_length: 4096
  global_batch_size: 64
cluster: {executor: replay, table: table.csv, gpus_per_node: 8, gpu: h100}
constraints: [tp < 8]
search: {sampler: grid, confirm: 1}
