"""One file or folder for each public call. `tables` and `winner` hold what they share."""
