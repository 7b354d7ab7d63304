"""`lutnas build`: the stages of profiling, training and searching, joined in one job."""
