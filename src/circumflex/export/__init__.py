"""Writers of a predictor's graph: a SQL query, and an ONNX file."""
