"""Inside the job: what every worker asks of Megatron Core."""
