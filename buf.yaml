version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
  ignore_only:
    # gRPC's standard services, KServe's and Triton's configuration keep the names that users know.
    ENUM_VALUE_PREFIX: [protos/grpc, protos/inference, protos/tensord/triton]
    ENUM_ZERO_VALUE_SUFFIX: [protos/grpc, protos/inference, protos/tensord/triton]
    PACKAGE_VERSION_SUFFIX: [protos/inference]
    RPC_REQUEST_RESPONSE_UNIQUE: [protos/grpc, protos/inference]
    RPC_REQUEST_STANDARD_NAME: [protos/grpc, protos/inference]
    RPC_RESPONSE_STANDARD_NAME: [protos/grpc, protos/inference]
    SERVICE_SUFFIX: [protos/grpc]
