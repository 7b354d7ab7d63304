"""From a table of operators to the latency of anyone's model."""
