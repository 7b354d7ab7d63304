"""MatchNAS (WWW 2024): training a supernet on few labels and many unlabelled images."""
