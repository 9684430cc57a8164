#include "kernels/cpu/contraction/onednn.h"

#ifndef TENSORD_HAVE_ONEDNN

namespace tensord::cpu::onednn {

std::shared_ptr<const Routine> Find(const ConvolutionShape& /*shape*/) { return nullptr; }

}  // namespace tensord::cpu::onednn

#else

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <utility>

#include "kernels/runtime/lru_cache.h"

#if DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_THREADPOOL
#error "Any other build of oneDNN would start threads of its own: use the threadpool one."
#endif
#include <oneapi/dnnl/dnnl_threadpool.h>

namespace tensord::cpu::onednn {
namespace {

// Holds a handle that a function of the C API fills in; null if that failed.
template <typename Handle, dnnl_status_t (*kDestroy)(Handle)>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Owned() {
    if (handle_ != nullptr) kDestroy(handle_);
  }

  Handle get() const { return handle_; }
  Handle* receiver() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};

using Attributes = Owned<dnnl_primitive_attr_t, dnnl_primitive_attr_destroy>;
using Code = Owned<dnnl_primitive_t, dnnl_primitive_destroy>;
using Description = Owned<dnnl_primitive_desc_t, dnnl_primitive_desc_destroy>;
using Layout = Owned<dnnl_memory_desc_t, dnnl_memory_desc_destroy>;
using Memory = Owned<dnnl_memory_t, dnnl_memory_destroy>;
using Stream = Owned<dnnl_stream_t, dnnl_stream_destroy>;

// Comes before every use of the library on a thread. Null if it cannot start.
dnnl_engine_t Enter() {
  dnnl_threadpool_interop_set_max_concurrency(1);
  static dnnl_engine* const kEngine = [] {
    dnnl_set_primitive_cache_capacity(0);  // Ours is the only one.
    dnnl_engine_t engine = nullptr;
    dnnl_engine_create(&engine, dnnl_cpu, 0);
    return engine;
  }();
  return kEngine;
}

Layout Tagged(std::initializer_list<int64_t> sizes, dnnl_format_tag_t tag) {
  dnnl_dims_t dims = {};
  std::ranges::copy(sizes, dims);
  Layout layout;
  dnnl_memory_desc_create_with_tag(layout.receiver(), static_cast<int>(sizes.size()), dims,
                                   dnnl_f32, tag);
  return layout;
}

// The library's own scratchpad is not safe across threads, and the environment could make its
// default arithmetic less than float32.
Attributes StrictAttributes() {
  Attributes attributes;
  if (dnnl_primitive_attr_create(attributes.receiver()) == dnnl_success) {
    dnnl_primitive_attr_set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user);
    dnnl_primitive_attr_set_fpmath_mode(attributes.get(), dnnl_fpmath_mode_strict);
  }
  return attributes;
}

struct Operand {
  int role;
  const void* data;
};

// One of the library's primitives.
struct Call {
  const_dnnl_memory_desc_t LayoutOf(int role) const {
    return dnnl_primitive_desc_query_md(description.get(), dnnl_query_exec_arg_md, role);
  }
  size_t BytesOf(int role) const { return dnnl_memory_desc_get_size(LayoutOf(role)); }

  bool Generate() {
    return description.get() != nullptr &&
           dnnl_primitive_create(code.receiver(), description.get()) == dnnl_success;
  }

  bool Execute(std::initializer_list<Operand> operands) const {
    dnnl_engine_t engine = Enter();
    Stream stream;
    if (dnnl_threadpool_interop_stream_create(stream.receiver(), engine, nullptr) != dnnl_success) {
      return false;
    }
    std::array<Memory, 4> memories;
    std::array<dnnl_exec_arg_t, 4> arguments = {};
    int count = 0;
    for (const Operand& operand : operands) {
      if (dnnl_memory_create(memories[count].receiver(), LayoutOf(operand.role), engine,
                             const_cast<void*>(operand.data)) != dnnl_success) {
        return false;
      }
      arguments[count] = {operand.role, memories[count].get()};
      ++count;
    }
    return dnnl_primitive_execute(code.get(), stream.get(), count, arguments.data()) ==
               dnnl_success &&
           dnnl_stream_wait(stream.get()) == dnnl_success;
  }

  Description description;
  Code code;
};

class Generated final : public Routine {
 public:
  explicit Generated(const ConvolutionShape& s) {
    const Layout x = Tagged({1, s.channels, s.input[0], s.input[1]}, dnnl_nhwc);
    const Layout y = Tagged({s.filters, s.channels, s.kernel[0], s.kernel[1]}, dnnl_format_tag_any);
    const Layout out = Tagged({1, s.filters, s.output[0], s.output[1]}, dnnl_nhwc);
    const int64_t reach = (s.output[1] - 1) * s.strides[1] + (s.kernel[1] - 1) * s.dilations[1] + 1;
    const dnnl_dims_t strides = {s.strides[0], s.strides[1]};
    const dnnl_dims_t gaps = {s.dilations[0] - 1, s.dilations[1] - 1};
    const dnnl_dims_t before = {0, s.pad};
    const dnnl_dims_t after = {0, std::max<int64_t>(0, reach - s.pad - s.input[1])};
    dnnl_convolution_forward_primitive_desc_create(main_.description.receiver(), Enter(),
                                                   dnnl_forward_inference, dnnl_convolution_direct,
                                                   x.get(), y.get(), nullptr, out.get(), strides,
                                                   gaps, before, after, StrictAttributes().get());
    if (!IsFast() || !main_.Generate()) return;
    const Layout plain = Tagged({s.filters, s.channels, s.kernel[0], s.kernel[1]}, dnnl_oihw);
    dnnl_reorder_primitive_desc_create(reorder_.description.receiver(), plain.get(), Enter(),
                                       main_.LayoutOf(DNNL_ARG_WEIGHTS), Enter(),
                                       StrictAttributes().get());
    usable_ = reorder_.Generate() && reorder_.BytesOf(DNNL_ARG_SCRATCHPAD) == 0;
  }

  bool usable() const { return usable_; }

  size_t scratch_bytes() const override { return main_.BytesOf(DNNL_ARG_SCRATCHPAD); }
  bool Run(const float* x, const float* y, float* out, std::byte* scratch) const override {
    return main_.Execute({{DNNL_ARG_SRC, x},
                          {DNNL_ARG_WEIGHTS, y},
                          {DNNL_ARG_DST, out},
                          {DNNL_ARG_SCRATCHPAD, scratch}});
  }

  size_t weight_bytes() const override { return main_.BytesOf(DNNL_ARG_WEIGHTS); }
  bool Arrange(const float* weights, float* y) const override {
    return reorder_.Execute({{DNNL_ARG_FROM, weights}, {DNNL_ARG_TO, y}});
  }

 private:
  // Its reference kernels are a thousand times slower, and those built on its GEMM allocate.
  bool IsFast() const {
    const char* name = nullptr;
    if (main_.description.get() == nullptr ||
        dnnl_primitive_desc_query(main_.description.get(), dnnl_query_impl_info_str, 0,
                                  static_cast<void*>(&name)) != dnnl_success) {
      return false;
    }
    const std::string_view text = name;
    return text.starts_with("brg") || text.starts_with("jit");
  }

  Call main_;
  Call reorder_;
  bool usable_ = false;
};

}  // namespace

std::shared_ptr<const Routine> Find(const ConvolutionShape& shape) {
  static_assert(std::has_unique_object_representations_v<ConvolutionShape>);
  constexpr size_t kRoutines = 128;
  constexpr size_t kRoutineBytes = size_t{256} << 10;
  static auto& cache = *new LruCache<Generated>(kRoutines * kRoutineBytes);
  const std::string_view key(reinterpret_cast<const char*>(&shape), sizeof(shape));
  std::shared_ptr<const Generated> routine = cache.Find(key);
  if (routine == nullptr) {
    if (Enter() == nullptr) return nullptr;
    routine = std::make_shared<const Generated>(shape);
    cache.Insert(key, routine, kRoutineBytes);
  }
  return routine->usable() ? routine : nullptr;
}

}  // namespace tensord::cpu::onednn

#endif  // TENSORD_HAVE_ONEDNN
