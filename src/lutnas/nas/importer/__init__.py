"""Anyone's convolutional classifier, from ONNX, as a donor with weights."""
