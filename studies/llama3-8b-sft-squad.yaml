# yaml-language-server: $schema=../docs/study.schema.json
# Full fine-tuning of Llama 3 8B's real weights, with SQuAD packed into sequences of 4,096 tokens.
# It shares its imported checkpoint with llama3-8b-lora-squad.yaml.
# The model is gated: accept its licence on Hugging Face, and export HF_TOKEN.
name: llama3-8b-sft-squad
workload:
  recipe: llama3_8b
  task: sft
  checkpoint: meta-llama/Meta-Llama-3-8B
  data: {source: squad, packed: true}
  seq_length: 4096
  global_batch_size: 32
cluster: clusters/h100.yaml
space:
  tp: [1, 2, 4]
  pp: [1, 2]
  micro_batch_size: 1 # a packed sequence is a whole micro batch
  sequence_parallel: [false, true]
  recompute: [none, selective]
  precision: [bf16, fp8]
search:
  budget: {trials: 15, gpu_hours: 15}
train: # for `nemo-tune train`
  steps: 1000
