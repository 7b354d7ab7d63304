"""Core ML, whose files we write and cannot run."""
