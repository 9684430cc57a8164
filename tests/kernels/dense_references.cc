// Plain loops for the primitives that copy and convert.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/kernels/reference.h"

namespace tensord::testing {
namespace {

template <typename T>
T Load(const std::byte* at) {
  T value;
  memcpy(&value, at, sizeof(T));
  return value;
}

class StepRunner {
 public:
  explicit StepRunner(StepData& data)
      : data_(data), step_(data.step()), x_(data.input(0)), y_(data.output(0)) {}

  std::optional<Fault> operator()(const StridedCopy& /*op*/) {
    for (size_t part = 0; part < step_.inputs.size(); ++part) {
      const View& from = step_.inputs[part];
      for (int64_t i = 0, count = from.size(); i < count; ++i) {
        memcpy(At(step_.outputs[part], i), data_.At(from, i), SizeOf(from.dtype));
      }
    }
    return std::nullopt;
  }

  std::optional<Fault> operator()(const Convert& /*op*/) {
    using Element = void (*)(std::byte*, const std::byte*);
    const Element convert = VisitDType(x_.dtype, [&]<typename From>(From) {
      return VisitDType(y_.dtype, []<typename To>(To) -> Element {
        return [](std::byte* to, const std::byte* from) {
          const To value = ConvertElement<To>(Load<From>(from));
          memcpy(to, &value, sizeof(To));
        };
      });
    });
    for (int64_t i = 0, count = x_.size(); i < count; ++i) convert(At(y_, i), At(x_, i));
    if (y_.size() != 0) data_.SetTolerance(0, 0, 0);
    return std::nullopt;
  }

  std::optional<Fault> operator()(const Affine& op) {
    for (int64_t i = 0, count = x_.size(); i < count; ++i) {
      VisitDType(x_.dtype, [&op, from = At(x_, i), to = At(y_, i)]<typename T>(T) {
        const T value = AffineElement(op, Load<T>(from));
        memcpy(to, &value, sizeof(T));
      });
    }
    if (y_.size() != 0) data_.SetTolerance(0, 0, 0);
    return std::nullopt;
  }

 private:
  std::byte* At(const View& view, int64_t element) {
    return data_.At(view, 0) + element * SizeOf(view.dtype);
  }

  StepData& data_;
  const Step& step_;
  const View& x_;
  const View& y_;
};

template <typename P>
void Loop(const P& op, StepData& data) {
  if (const std::optional<Fault> fault = StepRunner(data)(op)) data.Raise(*fault);
}

}  // namespace

void AddDenseReferences(ReferenceSet& references) {
  references.Add(Loop<StridedCopy>);
  references.Add(Loop<Convert>);
  references.Add(Loop<Affine>);
}

}  // namespace tensord::testing
