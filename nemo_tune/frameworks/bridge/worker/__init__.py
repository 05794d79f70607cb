"""Inside the job: the worker for Megatron-Bridge."""
