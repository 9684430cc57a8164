#include "formats/program_source.h"

#include "kernels/tensor/host_memory.h"

namespace tensord {

absl::StatusOr<const Tensor*> ProgramSource::AddConstant(DType dtype, Dims shape) {
  constexpr size_t kBesideElements = 512;
  TD_ASSIGN_OR_RETURN(const size_t bytes, CheckedByteSize(dtype, shape));
  TD_RETURN_IF_ERROR(memory.Add(bytes + kBesideElements));
  TD_ASSIGN_OR_RETURN(BufferPtr buffer, AllocateHost(bytes));
  return &constants.emplace_back(Tensor{
      .dtype = dtype, .shape = Shape(shape.begin(), shape.end()), .buffer = std::move(buffer)});
}

}  // namespace tensord
