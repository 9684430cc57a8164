// The methods of inference.GRPCInferenceService.
#ifndef TENSORD_SERVER_RPC_KSERVE_METHODS_H_
#define TENSORD_SERVER_RPC_KSERVE_METHODS_H_

#include "server/rpc/service.h"

namespace tensord::kserve {

Handler HandleModelInfer, HandleModelStreamInfer;
Handler HandleServerLive, HandleServerReady, HandleServerMetadata;
Handler HandleModelReady, HandleModelMetadata, HandleModelConfig, HandleModelStatistics;
Handler HandleRepositoryIndex, HandleRepositoryModelLoad, HandleRepositoryModelUnload;
Handler HandleSystemSharedMemoryRegister, HandleSystemSharedMemoryStatus,
    HandleSystemSharedMemoryUnregister;

// For what Triton has and this server has not.
Handler HandleCudaSharedMemoryRegister, HandleCudaSharedMemoryStatus,
    HandleCudaSharedMemoryUnregister;
Handler HandleTraceSetting, HandleLogSettings;

}  // namespace tensord::kserve

#endif  // TENSORD_SERVER_RPC_KSERVE_METHODS_H_
