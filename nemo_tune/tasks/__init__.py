"""What is done with a study besides running it: check, plan, train, profile, and single jobs."""
