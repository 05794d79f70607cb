# yaml-language-server: $schema=../docs/study.schema.json
# LoRA on Llama 3 8B's real weights, with SQuAD packed into sequences of 4,096 tokens.
# Jobs before the trials import the checkpoint and pack the data, once.
# The model is gated: accept its licence on Hugging Face, and export HF_TOKEN.
name: llama3-8b-lora-squad
workload:
  recipe: llama3_8b
  task: lora
  checkpoint: meta-llama/Meta-Llama-3-8B
  data: {source: squad, packed: true}
  seq_length: 4096
  global_batch_size: 32
cluster: clusters/h100.yaml
space:
  tp: [1, 2]
  pp: [1, 2]
  micro_batch_size: 1 # a packed sequence is a whole micro batch
  precision: [bf16, fp8]
  fp8_recipe: [delayed, current]
  gc_interval: [null, 100]
  lora_rank: 16 # a list would sweep it, and the rank changes what the model learns
search:
  budget: {trials: 12, gpu_hours: 10}
train: # for `nemo-tune train`
  steps: 1000
