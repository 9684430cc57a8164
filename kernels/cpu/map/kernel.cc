// Map. A tile is a range of the output's elements. Its inputs are read where they lie if they can
// be, the program's calls run one after another, and the last one writes to the output.
#include "kernels/cpu/map/kernel.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "kernels/cpu/loops.h"
#include "kernels/cpu/map/program.h"
#include "kernels/cpu/map/source.h"

namespace tensord::cpu::map {
namespace {

// What the tiles should fit in, and the most that they can need: each holds a block at least, and
// has room for another.
constexpr int64_t kCacheBytes = 20 << 10;
constexpr int64_t kArenaBytes =
    (kMaxMapInputs + 2 * kMaxMapInstructions + 3) * 2 * kLargestBlockBytes;
static_assert(kCacheBytes <= kArenaBytes);

constexpr int64_t kTileBytes = 4096;
// Memory is idle while a tile is computed, and the core while it is written; short turns overlap.
constexpr int64_t kStreamedTileBytes = 1024;
// From here on, a tile for each row costs less than copying rows together.
constexpr int64_t kLongRow = 256;
constexpr int64_t kScatteredCost = 8;

constexpr int64_t kPanelBytes = 64 << 10;
constexpr int64_t kPanelRows = 32;
// Past this, the order of reading hardly matters, and a panel would be too long a piece.
constexpr int64_t kCostliestPanelled = 64;

struct Plan {
  Plan(const Step& step, const Map& op);

  Program program;
  std::vector<Source> sources;
  int64_t count;
  int64_t width;  // Of the output's elements.
  int64_t tile;   // The most elements in one; a multiple of kBlock.
  int64_t tile_pitch;
  int64_t cost;     // Of an element, as bytes of a piece.
  int64_t row = 0;  // If not 0, tiles end where rows of this length do.
  // Tiles that are multiples of this repeat a broadcast row alike, so it is copied only once.
  int64_t unit = kBlock;
  // One call reads the inputs where they lie and writes the output, so its length has no limit.
  bool needs_no_tiles = false;

  // Bit i: input i is read in panels. All of those are transposed alike.
  uint32_t panelled = 0;
  Source::Axis panel_axis = {};
  int64_t panel_row = 0;
  int64_t panel_columns = 0;

 private:
  void FitTileToRows();
  void PlanPanels();
};

Plan::Plan(const Step& step, const Map& op)
    : program(op),
      sources(step.inputs.begin(), step.inputs.end()),
      count(step.outputs[0].size()),
      width(ElementBytes(step.outputs[0].dtype)) {
  int64_t widest = program.widest;
  for (const Source& source : sources) widest = std::max(widest, source.width());
  const int64_t tiles = program.tiles + 1 + std::ranges::count(sources, false, &Source::uniform);
  // The arena has a place for every input, used or not.
  const int64_t places = program.tiles + 1 + std::ssize(sources);
  const int64_t room = kArenaBytes / places - 2 * kLargestBlockBytes;
  const int64_t fitting = std::min({kTileBytes, kCacheBytes / tiles, room}) / widest;
  tile = std::max(kBlock, fitting / kBlock * kBlock);
  // An odd number of lines, or each tile would compete with the next for the same cache sets.
  tile_pitch = ((tile + kBlock) * widest + kLineBytes - 1) / kLineBytes * kLineBytes;
  if (tile > kBlock) tile_pitch |= kLineBytes;
  cost = std::max(widest, program.cost / 2);
  for (const Source& source : sources) {
    const bool is_scattered = source.row().stride > 1 || source.row().size < kBlock;
    if (is_scattered && source.period() > tile) cost += kScatteredCost;
  }
  needs_no_tiles =
      program.calls.size() == 1 && program.calls[0].result == program.result &&
      std::ranges::all_of(sources, [](const Source& x) { return x.dense() || x.uniform(); }) &&
      std::ranges::any_of(
          std::span(program.calls[0].operands).first(program.calls[0].arity),
          [&](int value) { return value < kMaxMapInputs && sources[value].dense(); });
  FitTileToRows();
  PlanPanels();
}

void Plan::FitTileToRows() {
  for (const Source& source : sources) {
    if (source.dense() || source.uniform()) continue;
    const int64_t size = source.row().size;
    if (source.period() <= tile / 2 && std::lcm(unit, source.period()) <= tile) {
      unit = std::lcm(unit, source.period());
    } else if (source.row().stride <= 1 && size >= kLongRow && size % kBlock == 0) {
      row = row == 0 ? size : std::min(row, size);
    }
  }
  tile = tile / unit * unit;
}

void Plan::PlanPanels() {
  if (program.cost > kCostliestPanelled) return;
  int64_t bytes = 0;
  int64_t room = kPanelBytes / kPanelRows;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Source::Axis* axis = sources[i].transposed_axis();
    const int64_t size = sources[i].row().size;
    // The lines of a short row are still in the cache when the next row needs them.
    if (axis == nullptr || size < 2 * kBlock || axis->size < 8) continue;
    if (panelled != 0 &&
        (size != panel_row || axis->size != panel_axis.size || axis->inside != panel_axis.inside)) {
      continue;
    }
    panelled |= 1U << i;
    panel_axis = *axis;
    panel_row = size;
    bytes += sources[i].width();
    room -= kLineBytes;
  }
  if (panelled == 0) return;
  panel_columns = std::min(tile, room / bytes / kBlock * kBlock);
  if (panel_columns == 0) panelled = 0;
}

// Where each value lies. An Operand that is stored by halves and loaded whole would wait for every
// store of the loop before it, so the halves lie apart.
class Values {
 public:
  Operand operator[](size_t i) const { return {.data = data_[i], .step = steps_[i]}; }
  void Set(size_t i, Operand value) {
    data_[i] = value.data;
    steps_[i] = value.step;
  }

 private:
  std::array<const std::byte*, kMaxValues> data_;
  std::array<int64_t, kMaxValues> steps_;
};

// The state of one piece. Its arrays are too large to clear for a tiny tensor.
class Worker {
 public:
  Worker(const Context& context, const Step& step, const Plan& plan, bool stream)
      : plan_(plan), output_(context.data(step.outputs[0])), stream_(stream) {
    for (const Immediate& immediate : plan.program.immediates) {
      values_.Set(immediate.value, {.data = immediate.block.data(), .step = 0});
    }
    for (size_t i = 0; i < plan.sources.size(); ++i) {
      inputs_[i] = context.data(step.inputs[i]);
      held_[i] = {};
      if (!plan.sources[i].uniform()) continue;
      Fill(InputTile(i), inputs_[i], plan.sources[i].width(), kBlock);
      values_.Set(i, {.data = InputTile(i), .step = 0});
    }
  }

  void RunRange(int64_t begin, int64_t end) {
    int64_t tile = plan_.needs_no_tiles && !stream_ ? end - begin : plan_.tile;
    if (stream_ && plan_.program.calls.size() > 1) {
      const int64_t units = kStreamedTileBytes / plan_.program.widest / plan_.unit;
      tile = std::min(tile, std::max<int64_t>(1, units) * plan_.unit);
    }
    int64_t row_end = plan_.row != 0 ? (begin / plan_.row + 1) * plan_.row : end;
    while (begin < end) {
      int64_t count = std::min(tile, end - begin);
      if (begin == row_end) row_end += plan_.row;
      count = std::min(count, row_end - begin);
      if (count > kBlock) count -= count % kBlock;
      if (stream_ && plan_.program.calls.size() > 1) FetchDenseInputs(begin + count, count);
      ReadInputs(begin, count, 0);
      RunTile(begin, count);
      begin += count;
    }
  }

  // `rows` places along the transposed axis, of `columns` elements each.
  [[gnu::noinline]] void RunPanel(int64_t begin, int64_t rows, int64_t columns) {
    alignas(kLineBytes) std::array<std::byte, kPanelBytes> memory;
    std::array<std::byte*, kMaxMapInputs> panels = {};
    const auto pitch = [&](size_t i) {
      return plan_.panel_columns * plan_.sources[i].width() + kLineBytes;
    };
    std::byte* free = memory.data();
    for (size_t i = 0; i < plan_.sources.size(); ++i) {
      if ((plan_.panelled >> i & 1) == 0) continue;
      panels[i] = free;
      free += kPanelRows * pitch(i);
      plan_.sources[i].ReadPanel(inputs_[i], begin, rows, columns, panels[i], pitch(i));
    }
    for (int64_t row = 0; row < rows; ++row, begin += plan_.panel_axis.inside) {
      if (row + 1 < rows) FetchDenseInputs(begin + plan_.panel_axis.inside, columns);
      for (int64_t column = 0; column < columns;) {
        int64_t count = columns - column;
        if (count > kBlock) count -= count % kBlock;
        for (size_t i = 0; i < plan_.sources.size(); ++i) {
          if (panels[i] == nullptr) continue;
          const int64_t width = plan_.sources[i].width();
          values_.Set(
              i, {.data = panels[i] + row * pitch(i) + column * width, .step = kBlock * width});
        }
        ReadInputs(begin + column, count, plan_.panelled);
        RunTile(begin + column, count);
        column += count;
      }
    }
  }

 private:
  // Which elements of a repeating input its tile holds.
  struct Held {
    int64_t phase;
    int64_t count;
  };

  std::byte* Tile(int64_t i) { return arena_.data() + i * plan_.tile_pitch; }
  std::byte* InputTile(size_t i) { return Tile(plan_.program.tiles + static_cast<int64_t>(i)); }

  void ReadInputs(int64_t begin, int64_t count, uint32_t already_read) {
    for (size_t i = 0; i < plan_.sources.size(); ++i) {
      const Source& source = plan_.sources[i];
      if (source.uniform()) continue;
      const int64_t width = source.width();
      if (source.dense()) {
        values_.Set(i, {.data = inputs_[i] + begin * width, .step = kBlock * width});
      } else if ((already_read >> i & 1) == 0) {
        const int64_t phase = begin < source.period() ? begin : begin % source.period();
        if (phase != held_[i].phase || count != held_[i].count) {
          values_.Set(i, source.Read(inputs_[i], begin, count, InputTile(i)));
          held_[i] = {.phase = phase, .count = count};
        }
      }
      if (const Operand value = values_[i]; count < kBlock && value.step != 0) {
        std::byte* block = InputTile(i);
        if (value.data != block) memcpy(block, value.data, count * width);
        memset(block + count * width, 0, (kBlock - count) * width);
        values_.Set(i, {.data = block, .step = value.step});
      }
    }
  }

  void FetchDenseInputs(int64_t begin, int64_t count) const {
    for (size_t i = 0; i < plan_.sources.size(); ++i) {
      if (!plan_.sources[i].dense()) continue;
      const int64_t width = plan_.sources[i].width();
      for (int64_t at = begin * width; at < (begin + count) * width; at += kLineBytes) {
        Prefetch(inputs_[i], at);
      }
    }
  }

  // `count` is a multiple of kBlock, or less than one.
  void RunTile(int64_t begin, int64_t count) {
    std::byte* output = output_ + begin * plan_.width;
    for (const Call& call : plan_.program.calls) {
      std::array<Operand, 3> operands;
      bool varies = call.arity == 0;
      for (int k = 0; k < call.arity; ++k) {
        operands[k] = values_[call.operands[k]];
        varies = varies || operands[k].step != 0;
      }
      const int64_t blocks = varies ? DivideUp(count, kBlock) : 1;
      const bool is_direct = call.result == plan_.program.result && varies && count >= kBlock &&
                             (!stream_ || (call.loop.streams &&
                                           reinterpret_cast<uintptr_t>(output) % kLineBytes == 0));
      std::byte* to = is_direct ? output : Tile(call.tile);
      if (call.loop.run != nullptr) {
        call.loop.run(to, operands.data(), blocks, is_direct && stream_);
      } else if (call.convert) {
        (*call.convert)(to, operands[0].data, blocks* kBlock);
      } else {
        auto* positions = reinterpret_cast<int64_t*>(to);
        std::iota(positions, positions + blocks * kBlock, begin);
      }
      if (is_direct) return;
      values_.Set(call.result, {.data = to, .step = varies ? kBlock * call.width : 0});
    }
    Operand result = values_[plan_.program.result];
    if (result.step == 0 && count > kBlock) {
      std::byte* spare = InputTile(plan_.sources.size());
      Fill(spare, result.data, plan_.width, count);
      result.data = spare;
    }
    if (stream_) {
      BestMoveLoops().copy(output, result.data, count * plan_.width, true);
    } else if (result.data != output) {
      memcpy(output, result.data, count * plan_.width);
    }
  }

  const Plan& plan_;
  std::byte* const output_;
  const bool stream_;
  std::array<const std::byte*, kMaxMapInputs> inputs_;
  std::array<Held, kMaxMapInputs> held_;
  Values values_;
  alignas(kLineBytes) std::array<std::byte, kArenaBytes> arena_;
};

void RunPanels(const Context& context, const Step& step, const Plan& plan, bool stream) {
  const Source::Axis axis = plan.panel_axis;
  const int64_t across = DivideUp(plan.panel_row, plan.panel_columns);
  const int64_t between = axis.inside / plan.panel_row;
  const int64_t down = DivideUp(axis.size, kPanelRows);
  const int64_t outer = plan.count / (axis.size * axis.inside);
  context.ForEachPiece(outer * down * between * across, [&](int64_t piece) {
    const int64_t column = piece % across * plan.panel_columns;
    const int64_t middle = piece / across % between;
    const int64_t band = piece / across / between;
    const int64_t row = band % down * kPanelRows;
    Worker(context, step, plan, stream)
        .RunPanel((band / down * axis.size + row) * axis.inside + middle * plan.panel_row + column,
                  std::min(kPanelRows, axis.size - row),
                  std::min(plan.panel_columns, plan.panel_row - column));
    FinishStreaming(stream);
  });
}

}  // namespace
}  // namespace tensord::cpu::map

namespace tensord::cpu {

void RunMap(const Context& context, const Step& step, const Map& op) {
  if (step.outputs[0].size() == 0) return;
  const auto& plan = step.memo.Get<map::Plan>([&] { return map::Plan(step, op); });
  // In place, the line to write has just been read, so streaming would save nothing.
  const bool stream = context.ShouldStream(plan.count * plan.width) &&
                      std::ranges::none_of(step.inputs, [&](const View& input) {
                        return context.data(input) == context.data(step.outputs[0]);
                      });
  if (plan.panelled != 0) return map::RunPanels(context, step, plan, stream);
  const int64_t items = context.ItemsPerPiece(plan.cost);
  context.ForEachRange(plan.count, DivideUp(items, plan.unit) * plan.unit,
                       [&](int64_t begin, int64_t end) {
                         map::Worker(context, step, plan, stream).RunRange(begin, end);
                         FinishStreaming(stream);
                       });
}

}  // namespace tensord::cpu
