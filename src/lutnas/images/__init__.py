"""Reading data sets, splitting them, and augmenting batches."""
