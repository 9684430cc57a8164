// The little that the device asks of cuBLASLt and cuDNN, in their own terms, so that tests can
// replace them.
#ifndef TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_H_
#define TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_H_

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"
#include "kernels/tensor/dtype.h"

namespace tensord::cuda {

using Stream = struct OpaqueStream*;

// What a library does to its sums, in this order, before it rounds them to the output's dtype.
struct Finishing {
  bool bias = false;    // Adds a vector of that dtype: a number for each row of a Gemm, or filter.
  bool addend = false;  // Adds a tensor like the output.
  bool relu = false;

  bool any() const { return bias || addend || relu; }
};

// out = alpha * op(a) * op(b) for each of `batch` column-major matrices, as in BLAS.
struct Gemm {
  struct Matrix {
    int64_t rows = 0;  // As it is stored, before op.
    int64_t columns = 0;
    int64_t leading = 0;
    int64_t batch_stride = 0;
    uint32_t alignment = 0;  // Of its address, in bytes; at most 256.
    bool transposed = false;
  };

  DType dtype = DType::kFloat32;
  DType out_dtype = DType::kFloat32;  // The same, or float32 for half floats.
  int32_t batch = 1;
  Matrix a, b, out;
  bool tf32 = false;  // Float32 operands may be rounded to it.
  Finishing finishing;
};

// A cross-correlation with the same padding at both ends of an axis. Operands are dense, and
// aligned to 16 bytes. Forward, a is the image and out the features; backward, they trade places. b
// is the filter.
struct Correlation {
  DType dtype = DType::kFloat32;
  bool backward = false;
  int groups = 1;
  int rank = 4;                      // Or 5.
  std::array<int, 5> image = {};     // [batch, channels, spatial...]
  std::array<int, 5> filter = {};    // [filters, channels / groups, kernel...]
  std::array<int, 5> features = {};  // [batch, filters, spatial...]
  std::array<int, 3> pads = {};
  std::array<int, 3> strides = {};
  std::array<int, 3> dilations = {};
  bool tf32 = false;
  // Only forward, at rank 4: the second axis of all three operands is the innermost in memory.
  bool channels_last = false;
  Finishing finishing;  // Only forward, at rank 4, and never without the bias.
};

using LibraryProblem = std::variant<Gemm, Correlation>;

// A problem with its algorithm chosen. Sums are in float32, or in float64 for that dtype, and come
// out the same at every run. Thread-safe, but a stream is used by one thread at a time.
class LibraryCall {
 public:
  struct Arguments {
    const std::byte* a;
    const std::byte* b;
    std::byte* out;
    std::byte* workspace;  // Aligned to 256 bytes.
    double alpha;
    // Aligned to 16 bytes, and the addend as well as the output.
    const std::byte* bias;
    const std::byte* addend;
  };

  virtual ~LibraryCall() = default;

  virtual size_t workspace_bytes() const = 0;
  virtual absl::Status Enqueue(const Arguments& arguments, Stream stream) const = 0;
};

// Belongs to the device that was current when it was opened, which is current at every call.
// Thread-safe in the same way. Outlives its calls.
class Library {
 public:
  // In the order of LibraryProblem.
  enum class Kind : uint8_t { kCublasLt, kCudnn };

  virtual ~Library() = default;

  // Takes problems of the library's kind. Null if it has no algorithm for this one.
  virtual absl::StatusOr<std::unique_ptr<LibraryCall>> Prepare(const LibraryProblem& problem,
                                                               Stream stream) = 0;
};

inline std::string_view LibraryName(Library::Kind kind) {
  return kind == Library::Kind::kCublasLt ? "cuBLASLt" : "cuDNN";
}

// The real ones. NOT_FOUND if they are not installed, or this build lacked their headers.
absl::StatusOr<std::unique_ptr<Library>> OpenCublasLt();
absl::StatusOr<std::unique_ptr<Library>> OpenCudnn();

}  // namespace tensord::cuda

#endif  // TENSORD_KERNELS_CUDA_LIBRARIES_LIBRARY_H_
