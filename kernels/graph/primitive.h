// Primitives are the few operations that have kernels. Each is a struct in primitives/, whose
// comment is the contract that every back end keeps. Those headers are free of Abseil, so that CUDA
// sources can include them. The struct has a `kName`, and may have a `std::string Describe() const`
// for a person who reads a plan.
//
// Unless a primitive says otherwise, its operands are dense, aligned only to their element size,
// and do not overlap an output. An input may be empty. Indices are int32 or int64. After a fault
// the outputs hold anything.
#ifndef TENSORD_KERNELS_GRAPH_PRIMITIVE_H_
#define TENSORD_KERNELS_GRAPH_PRIMITIVE_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace tensord {

// Stands for a type, by its address.
struct PrimitiveKind {
  std::string_view name;
};

template <typename P>
inline constexpr PrimitiveKind kKindOf = {P::kName};

// Any primitive. Immutable, and cheap to copy.
class Primitive {
 public:
  template <typename P>
    requires requires { P::kName; }
  Primitive(P op)  // NOLINT(google-explicit-constructor): converts as a variant does.
      : kind_(&kKindOf<P>), op_(std::make_shared<const P>(std::move(op))) {
    if constexpr (requires { op.Describe(); }) {
      describe_ = [](const void* held) { return static_cast<const P*>(held)->Describe(); };
    }
  }

  const PrimitiveKind* kind() const { return kind_; }
  std::string_view name() const { return kind_->name; }
  std::string Describe() const { return describe_ != nullptr ? describe_(op_.get()) : ""; }

  template <typename P>
  bool Is() const {
    return kind_ == &kKindOf<P>;
  }
  // Null if it is another.
  template <typename P>
  const P* As() const {
    return Is<P>() ? static_cast<const P*>(op_.get()) : nullptr;
  }

 private:
  const PrimitiveKind* kind_;
  std::shared_ptr<const void> op_;
  std::string (*describe_)(const void*) = nullptr;
};

}  // namespace tensord

#endif  // TENSORD_KERNELS_GRAPH_PRIMITIVE_H_
