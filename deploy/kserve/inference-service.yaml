# An example on one GPU. The claim "models" holds a model folder, and each model answers to its
# name there, whatever this service is called.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: models
spec:
  predictor:
    model:
      runtime: tensord
      modelFormat: {name: onnx}
      protocolVersion: grpc-v2
      storageUri: pvc://models/
      # For the CPU, leave out the rest. runtimeVersion is the image's tag.
      runtimeVersion: latest
      args: [--devices=cuda]
      resources:
        requests: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
        limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: "1"}
