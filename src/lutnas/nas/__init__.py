"""Search and training. Costs come in as arguments; nothing here touches a device."""
