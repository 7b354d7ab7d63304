"""What MatchNAS and CCDNAS share: optimiser, schedule, checkpoints and processes."""
