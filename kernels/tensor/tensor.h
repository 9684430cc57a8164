#ifndef TENSORD_KERNELS_TENSOR_TENSOR_H_
#define TENSORD_KERNELS_TENSOR_TENSOR_H_

#include "absl/container/inlined_vector.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace tensord {

// Dense row-major elements in a buffer. Copies share the buffer.
struct Tensor {
  DType dtype = DType::kFloat32;
  Shape shape;
  BufferPtr buffer;
  size_t offset = 0;  // In bytes; a multiple of the element size.

  std::byte* data() const { return buffer->data() + offset; }
  int64_t size() const { return NumElements(shape); }
  size_t bytes() const { return ByteSize(dtype, shape); }
  bool on_host() const { return buffer->device() == nullptr; }
};

using Tensors = absl::InlinedVector<Tensor, 2>;

// Strided elements in a numbered slot, which stands for a buffer that each run supplies.
struct View {
  int slot = 0;
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;       // In elements. Never negative.
  int64_t offset = 0;  // In elements.

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return NumElements(shape); }
  size_t bytes() const { return ByteSize(dtype, shape); }
  size_t byte_offset() const { return offset * SizeOf(dtype); }
  bool dense() const { return IsDense(shape, strides); }
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_TENSOR_TENSOR_H_
