"""From a run to a bundle: parameter files, Pyomo source and the ONNX critic."""
