"""MatchNAS from pretrained networks: taught by a teacher, then cut and scaled to a budget."""
