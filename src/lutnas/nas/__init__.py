"""Scores and search. Costs come in as arguments; nothing here touches a device."""
