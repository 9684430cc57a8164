#include "server/rpc/kserve/classes.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "kernels/tensor/element.h"

namespace tensord::kserve {
namespace {

struct Class {
  long double score;  // Holds any 64-bit integer.
  int64_t index;
};

bool Before(const Class& a, const Class& b) {
  if (std::isnan(a.score) != std::isnan(b.score)) return std::isnan(b.score);
  return std::islessgreater(a.score, b.score) ? a.score > b.score : a.index < b.index;
}

long double Element(const Tensor& tensor, int64_t index) {
  return VisitDType(tensor.dtype, [&]<typename T>(T) -> long double {
    const T element = reinterpret_cast<const T*>(tensor.data())[index];
    if constexpr (std::is_arithmetic_v<T>) {
      return element;
    } else {
      return ConvertElement<float>(element);
    }
  });
}

}  // namespace

std::vector<std::string> TopClasses(const Tensor& scores, int64_t width, int64_t count,
                                    absl::Span<const std::string> labels) {
  const int decimals = kFloatTypes.contains(scores.dtype) ? 6 : 0;
  std::vector<std::string> texts;
  std::vector<Class> best;  // A heap, with the worst of them on top.
  for (int64_t row = 0; row < scores.size(); row += width) {
    best.clear();
    for (int64_t index = 0; index < width; ++index) {
      const Class next{Element(scores, row + index), index};
      if (std::ssize(best) == count) {
        if (!Before(next, best.front())) continue;
        std::ranges::pop_heap(best, Before);
        best.pop_back();
      }
      best.push_back(next);
      std::ranges::push_heap(best, Before);
    }
    std::ranges::sort_heap(best, Before);
    for (const auto& [score, index] : best) {
      std::string& text = texts.emplace_back(absl::StrFormat("%.*f:%d", decimals, score, index));
      if (index < std::ssize(labels)) text.append(":").append(labels[index]);
    }
  }
  return texts;
}

}  // namespace tensord::kserve
