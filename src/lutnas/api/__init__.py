"""The workflows that join the parts. `lutnas` exports the public ones."""
