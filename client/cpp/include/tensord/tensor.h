// Tensors in memory, shared memory, and the two interfaces through which larger ones stream.
#ifndef TENSORD_CLIENT_CPP_INCLUDE_TENSORD_TENSOR_H_
#define TENSORD_CLIENT_CPP_INCLUDE_TENSORD_TENSOR_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensord/status.h"

namespace tensord::client {

enum class DType : uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kBool,  // One byte, 0 or 1.
};

TENSORD_EXPORT size_t SizeOf(DType dtype);
// "float32".
TENSORD_EXPORT std::string_view DTypeName(DType dtype);
// Takes any letter case and the usual aliases ("f32", "half", "long").
TENSORD_EXPORT std::optional<DType> ParseDType(std::string_view name);

template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "no dtype has this C++ type");
    constexpr DType kNarrowest = std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
    return static_cast<DType>(static_cast<int>(kNarrowest) + (sizeof(T) == 8 ? 3 : sizeof(T) / 2));
  }
}

using Shape = std::vector<int64_t>;

struct TensorType {
  bool operator==(const TensorType&) const = default;

  DType dtype = DType::kFloat32;
  Shape shape = {};
};

// Fails for a negative size, more than 16 axes or more than 2^62 bytes.
TENSORD_EXPORT Result<size_t> ByteSize(const TensorType& type);

// Dense, row-major and little-endian. It cannot be changed, and copies share their bytes.
class Tensor {
 public:
  // An empty float32[0].
  Tensor() : type_{DType::kFloat32, {0}} {}

  // Takes over the values. A count that does not fit the shape fails the call that sends them.
  template <typename T>
  Tensor(Shape shape, std::vector<T> values) : type_{DTypeOf<T>(), std::move(shape)} {
    using Stored = std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>>;
    auto stored = std::make_shared<Stored>();
    if constexpr (std::is_same_v<T, bool>) {
      stored->assign(values.begin(), values.end());
    } else {
      *stored = std::move(values);
    }
    bytes_ = std::as_bytes(std::span(*stored));
    owner_ = std::move(stored);
  }

  // Shares memory without copying it. `owner` keeps it alive, and may be let go of on another
  // thread, shortly after the last call that sends it has returned.
  Tensor(TensorType type, std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
      : type_(std::move(type)), bytes_(bytes), owner_(std::move(owner)) {}

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // The elements; none unless T is the C++ type of the dtype. Half floats have only bytes().
  template <typename T>
  std::span<const T> values() const {
    if (DTypeOf<T>() != dtype()) return {};
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  TensorType type_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

// Memory that the server has mapped too, from Client::AllocateShared. Copies and views share it,
// and it stays valid until the last of them has gone. After a restart of the server it is memory
// like any other.
class SharedBuffer {
 public:
  // No memory.
  SharedBuffer() = default;

  std::span<std::byte> bytes() const { return bytes_; }
  template <typename T>
  std::span<T> values() const {
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

  // The bytes from `offset` on, up to `size` of them.
  SharedBuffer Slice(size_t offset, size_t size = SIZE_MAX) const {
    const std::span<std::byte> rest = bytes_.subspan(std::min(offset, bytes_.size()));
    return {rest.first(std::min(size, rest.size())), owner_};
  }
  // Its first bytes as a tensor, which is sent without a copy. With too few, that call fails.
  Tensor View(TensorType type) const {
    const Result<size_t> size = ByteSize(type);
    return {std::move(type), Slice(0, size.ok() ? *size : 0).bytes_, owner_};
  }

 private:
  friend class RegionPool;

  SharedBuffer(std::span<std::byte> bytes, std::shared_ptr<const void> owner)
      : bytes_(bytes), owner_(std::move(owner)) {}

  std::span<std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

// Gives a tensor's bytes in order, on the calling thread. Its error cancels the call, which then
// changes nothing on the server and returns that error.
class TENSORD_EXPORT Source {
 public:
  virtual ~Source() = default;

  virtual TensorType type() const = 0;
  // Fills all of `into`: a whole number of elements, and at most 1 MiB.
  virtual Status Read(std::span<std::byte> into) = 0;
  // Goes back to the first byte, if it can. If not, a call that has read it is not retried.
  virtual bool Rewind() { return false; }
};

// One result of a run, or the tensor that a Get found.
struct Output {
  std::string name = {};
  TensorType type = {};
  // The name under which it stayed on the server. It then has no bytes here.
  std::string stored_as = {};
  // Of the resident tensor, if there is one.
  uint64_t version = 0;
  // Empty if it was stored, or went to a Sink.
  Tensor tensor = {};
};

// Takes results as they arrive, on the calling thread. They are whole only once the call has
// returned ok. Its error cancels the call, but what a run stored stays stored.
class TENSORD_EXPORT Sink {
 public:
  virtual ~Sink() = default;

  // Comes once, before any bytes. From here on the call is not retried.
  virtual Status Start(std::span<const Output> outputs) = 0;
  // The next bytes of outputs[index]. Outputs come one after the other; a piece is never empty, and
  // may end within an element.
  virtual Status Write(size_t index, std::span<const std::byte> bytes) = 0;
};

}  // namespace tensord::client

#endif  // TENSORD_CLIENT_CPP_INCLUDE_TENSORD_TENSOR_H_
