version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
  ignore_only:
    # gRPC's standard services keep the names that their clients know.
    ENUM_VALUE_PREFIX: [protos/grpc]
    ENUM_ZERO_VALUE_SUFFIX: [protos/grpc]
    RPC_REQUEST_RESPONSE_UNIQUE: [protos/grpc]
    RPC_REQUEST_STANDARD_NAME: [protos/grpc]
    RPC_RESPONSE_STANDARD_NAME: [protos/grpc]
    SERVICE_SUFFIX: [protos/grpc]
