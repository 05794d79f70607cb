"""What runs inside a Megatron-LM job."""
