"""From a device's name and options to a table: choose, attach, build and assess it."""
