// Copies outside of jobs: Accelerator's methods of the same names.
#ifndef TENSORD_KERNELS_CUDA_TRANSFERS_H_
#define TENSORD_KERNELS_CUDA_TRANSFERS_H_

#include "kernels/cuda/context.h"
#include "kernels/runtime/device.h"

namespace tensord::cuda {

absl::Status WritePiece(Context& context, GpuBuffer& buffer, size_t offset,
                        absl::Span<const std::byte> bytes);
void FinishWriting(Context& context, BufferPtr buffer, Device::BufferDone done);

void ImportFromHost(Context& context, BufferPtr source, Device::BufferDone done);
// `direct` says that `owner`, the source's GPU, has shared its memory with this one.
void ImportFromGpu(Context& context, Gpu& owner, bool direct, BufferPtr source,
                   Device::BufferDone done);

void DownloadRange(Context& context, BufferPtr source, size_t offset, size_t bytes,
                   Device::BufferDone done);

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_TRANSFERS_H_
