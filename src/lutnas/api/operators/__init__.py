"""Tables of operators, and the model files that they predict."""
