apiVersion: v2
name: tensord
description: A gRPC server for tensor operators, graphs and ONNX models, on CPUs and GPUs.
type: application
version: 0.1.0
appVersion: 0.1.0
# gRPC probes are stable from here on.
kubeVersion: ">=1.27.0-0"
