#include "kernels/cpu/map/source.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace tensord::cpu::map {
namespace {

template <typename Visitor>
void VisitWidth(int64_t width, const Visitor& visit) {
  switch (width) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
  }
}

template <typename Bits>
void FillBits(Bits* to, Bits element, int64_t count) {
  constexpr int64_t kAtOnce = 32 / sizeof(Bits);
  for (int64_t i = 0; i < count; i += kAtOnce) std::fill_n(to + i, kAtOnce, element);
}

// to[row][column] = from[column * stride + row], for four of each.
void TransposeFour(const uint32_t* from, int64_t stride, uint32_t* to, int64_t pitch) {
  using Four [[gnu::vector_size(16)]] = uint32_t;
  const auto load = [&](int64_t column) {
    Four four;
    memcpy(&four, from + column * stride, sizeof(four));
    return four;
  };
  const auto store = [&](int64_t row, Four four) { memcpy(to + row * pitch, &four, sizeof(four)); };
  const auto low = [](Four a, Four b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Four a, Four b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const Four a = load(0);
  const Four b = load(1);
  const Four c = load(2);
  const Four d = load(3);
  store(0, low(low(a, c), low(b, d)));
  store(1, high(low(a, c), low(b, d)));
  store(2, low(high(a, c), high(b, d)));
  store(3, high(high(a, c), high(b, d)));
}

template <typename Bits>
void Transpose(const Bits* from, int64_t stride, int64_t rows, int64_t columns, Bits* to,
               int64_t pitch) {
  constexpr int64_t kAhead = 16;
  constexpr int64_t kPerLine = 64 / sizeof(Bits);
  for (int64_t first = 0; first < columns; first += 4) {
    const int64_t last = std::min(first + 4, columns);
    // The processor does not fetch ahead by itself across pages.
    for (int64_t column = first + kAhead; column < std::min(last + kAhead, columns); ++column) {
      for (int64_t row = 0; row < rows; row += kPerLine) {
        __builtin_prefetch(from + column * stride + row);
      }
    }
    int64_t done = 0;
    if constexpr (sizeof(Bits) == 4) {
      for (; last - first == 4 && done + 4 <= rows; done += 4) {
        TransposeFour(from + first * stride + done, stride, to + done * pitch + first, pitch);
      }
    }
    for (int64_t column = first; column < last; ++column) {
      for (int64_t row = done; row < rows; ++row) {
        to[row * pitch + column] = from[column * stride + row];
      }
    }
  }
}

}  // namespace

void Fill(std::byte* to, const std::byte* element, int64_t width, int64_t count) {
  VisitWidth(width, [&]<typename Bits>(Bits bits) {
    memcpy(&bits, element, sizeof(bits));
    FillBits(reinterpret_cast<Bits*>(to), bits, count);
  });
}

Source::Source(const View& view) : width_(static_cast<int64_t>(SizeOf(view.dtype))) {
  int64_t inside = 1;
  for (int axis = view.rank() - 1; axis >= 0; inside *= view.shape[axis--]) {
    const int64_t size = view.shape[axis];
    if (size == 1) continue;
    if (!axes_.empty() && view.strides[axis] == axes_.back().stride * axes_.back().size) {
      axes_.back().size *= size;
    } else {
      axes_.push_back({.size = size, .stride = view.strides[axis], .inside = inside});
    }
  }
  if (axes_.empty()) axes_.push_back({.size = 1, .stride = 0, .inside = 1});
  period_ = axes_.back().stride == 0 ? axes_.back().inside : inside;
}

const Source::Axis* Source::transposed_axis() const {
  if (row().stride <= 1) return nullptr;
  const auto along = std::ranges::find(axes_, 1, &Axis::stride);
  return along != axes_.end() ? along : nullptr;
}

int64_t Source::Locate(int64_t index, int64_t* position) const {
  int64_t offset = 0;
  for (const Axis& axis : axes_) {
    const int64_t outer = index < axis.size ? 0 : index / axis.size;
    *position = index - outer * axis.size;
    offset += *position++ * axis.stride;
    index = outer;
  }
  return offset;
}

template <typename Bits>
void Source::Gather(const Bits* from, int64_t* position, int64_t count, Bits* to) const {
  const Axis* axes = axes_.data();
  const int64_t size = axes[0].size;
  const int64_t stride = axes[0].stride;
  for (int64_t column = position[0];; column = 0) {
    const int64_t run = std::min(size - column, count);
    if (stride == 0) {
      FillBits(to, *from, run);
    } else if (stride == 1 && run > 8) {
      memcpy(to, from, run * sizeof(Bits));
    } else {
      for (int64_t i = 0; i < run; ++i) to[i] = from[i * stride];
    }
    to += run;
    count -= run;
    if (count == 0) return;
    int64_t move = -column * stride;
    int axis = 1;
    for (; ++position[axis] == axes[axis].size; ++axis) {
      position[axis] = 0;
      move -= (axes[axis].size - 1) * axes[axis].stride;
    }
    from += move + axes[axis].stride;
  }
}

Operand Source::Read(const std::byte* data, int64_t begin, int64_t count, std::byte* tile) const {
  std::array<int64_t, kMaxRank> position;
  const std::byte* from = data + Locate(begin, position.data()) * width_;
  if (position[0] + count <= row().size) {
    if (row().stride == 1) return {.data = from, .step = kBlock * width_};
    if (row().stride == 0) {
      Fill(tile, from, width_, kBlock);
      return {.data = tile, .step = 0};
    }
  }
  VisitWidth(width_, [&]<typename Bits>(Bits) {
    Gather(reinterpret_cast<const Bits*>(from), position.data(), count,
           reinterpret_cast<Bits*>(tile));
  });
  return {.data = tile, .step = kBlock * width_};
}

void Source::ReadPanel(const std::byte* data, int64_t begin, int64_t rows, int64_t columns,
                       std::byte* panel, int64_t pitch) const {
  std::array<int64_t, kMaxRank> position;
  const int64_t offset = Locate(begin, position.data());
  VisitWidth(width_, [&]<typename Bits>(Bits) {
    Transpose(reinterpret_cast<const Bits*>(data) + offset, row().stride, rows, columns,
              reinterpret_cast<Bits*>(panel), pitch / width_);
  });
}

}  // namespace tensord::cpu::map
