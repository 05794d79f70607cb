"""What a study tells its user, whichever framework runs Megatron."""

BALANCED_ROUTER = (
    "Trials route tokens to experts at random, which is as even as a trained router. "
    "What you export or train uses the real router."
)
