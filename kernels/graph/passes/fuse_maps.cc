// From the last step back, each element-wise step takes in the element-wise steps that only it
// reads. A step is taken in once at most and a program's size is bounded, so the time is linear.
#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include "kernels/graph/lower/map_step.h"
#include "kernels/graph/passes/passes.h"
#include "kernels/graph/primitives/affine.h"
#include "kernels/graph/primitives/copy.h"

namespace tensord {
namespace {

using Kind = MapInstruction::Kind;

// Up to here, computing an element again for each reader costs less than another step.
constexpr int64_t kFewElements = 256;

// A Map with its inputs, all of which have `shape`.
struct Expression {
  Map map;
  Views inputs;
  Shape shape;
};

// Adds to an expression only what it lacks.
class Writer {
 public:
  explicit Writer(const Shape& shape) : result_{.shape = shape} {}

  int Add(const MapInstruction& instruction) {
    const std::vector<MapInstruction>& code = result_.map.code;
    const auto same = std::ranges::find(code, instruction);
    return same != code.end() ? static_cast<int>(same - code.begin())
                              : result_.map.Add(instruction);
  }

  int AddInput(View view) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.shape[axis] == 1) view.strides[axis] = 0;
    }
    Views& inputs = result_.inputs;
    auto same = std::ranges::find_if(inputs, [&](const View& other) {
      return other.slot == view.slot && other.dtype == view.dtype && other.offset == view.offset &&
             other.strides == view.strides;
    });
    if (same == inputs.end()) same = inputs.insert(same, std::move(view));
    return Add(MapInstruction::Input(same->dtype, static_cast<int>(same - inputs.begin())));
  }

  // Returns the program's value. `read` gives the value of each of its inputs.
  int AddProgram(const Map& map, const std::function<int(int input)>& read) {
    std::array<int, kMaxMapInstructions> values = {};
    for (size_t i = 0; i < map.code.size(); ++i) {
      MapInstruction instruction = map.code[i];
      for (int k = 0; k < instruction.arity(); ++k) {
        instruction.operands[k] = static_cast<uint8_t>(values[instruction.operands[k]]);
      }
      values[i] =
          instruction.kind == Kind::kInput ? read(instruction.operands[0]) : Add(instruction);
    }
    return values[map.code.size() - 1];
  }

  // Nothing if it has grown too large.
  std::optional<Expression> Finish(int value) && {
    const auto size = std::ssize(result_.map.code);
    if (value != size - 1 || size > kMaxMapInstructions) return std::nullopt;
    if (result_.inputs.size() > kMaxMapInputs) return std::nullopt;
    return std::move(result_);
  }

 private:
  Expression result_;
};

// The same roundings as AffineElement.
Map AffineProgram(const Affine& op, DType dtype) {
  const bool wide = op.wide || !kFloatTypes.contains(dtype) || dtype == DType::kFloat64;
  const DType real = wide ? DType::kFloat64 : DType::kFloat32;
  Map map;
  const auto with = [&](MapOp combine, int value, double number) {
    const int immediate = map.Add(MapInstruction::Immediate(real, number));
    return map.Add(MapInstruction::Apply(combine, real, value, immediate));
  };
  int y = map.Add(MapInstruction::Input(dtype, 0));
  if (dtype != real) y = map.Add(MapInstruction::Convert(real, y));
  y = op.bias_first ? with(MapOp::kMul, with(MapOp::kAdd, y, op.bias), op.scale)
                    : with(MapOp::kAdd, with(MapOp::kMul, y, op.scale), op.bias);
  if (op.activation == Activation::kLeakyRelu) {
    const int is_negative = with(MapOp::kLess, y, 0);
    const int sloped = with(MapOp::kMul, y, op.alpha);
    y = map.Add(MapInstruction::Apply(MapOp::kWhere, real, is_negative, sloped, y));
  } else if (op.activation != Activation::kNone) {
    y = map.Add(MapInstruction::Apply(MapOp::kRelu, real, y));
    if (op.activation == Activation::kRelu6) y = with(MapOp::kMin, y, 6);
  }
  if (dtype != real) map.Add(MapInstruction::Convert(dtype, y));
  return map;
}

// Nothing if the step is not element-wise.
std::optional<Expression> AsExpression(const Step& step) {
  if (step.outputs.size() != 1 || step.outputs[0].offset != 0) return std::nullopt;
  const View& y = step.outputs[0];
  if (y.size() == 0) return std::nullopt;
  Map map;
  if (const Map* given = step.primitive.As<Map>()) {
    return Expression{.map = *given, .inputs = step.inputs, .shape = y.shape};
  }
  if (const Affine* affine = step.primitive.As<Affine>()) {
    // These carry more precision than any dtype has.
    if (y.dtype == DType::kInt64 || y.dtype == DType::kUInt64) return std::nullopt;
    map = AffineProgram(*affine, y.dtype);
  } else if (step.primitive.Is<Convert>()) {
    map.code = {MapInstruction::Input(step.inputs[0].dtype, 0),
                MapInstruction::Convert(y.dtype, 0)};
  } else if (step.primitive.Is<StridedCopy>()) {
    map.code = {MapInstruction::Input(y.dtype, 0)};
  } else {
    return std::nullopt;
  }
  return Expression{.map = std::move(map), .inputs = step.inputs, .shape = step.inputs[0].shape};
}

bool IsCopy(const Expression& e) {
  return e.map.code.size() == 1 && e.map.code[0].kind == Kind::kInput;
}

// Whether neighbours along the last axis lie apart.
bool Transposes(const View& x) {
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (x.shape[axis] != 1) return x.strides[axis] > 1;
  }
  return false;
}

bool Repeats(const View& x, int64_t available) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] != 1 && x.strides[axis] == 0) return true;
  }
  return x.size() > available;
}

// Drops axes of size 1, and merges those that every input can.
void Coalesce(Expression& e) {
  int rank = 0;
  for (int axis = 0; axis < std::ssize(e.shape); ++axis) {
    const int64_t size = e.shape[axis];
    if (size == 1) continue;
    const bool merges = rank > 0 && std::ranges::all_of(e.inputs, [&](const View& x) {
                          return x.strides[rank - 1] == x.strides[axis] * size;
                        });
    if (merges) {
      e.shape[rank - 1] *= size;
    } else {
      e.shape[rank++] = size;
    }
    for (View& x : e.inputs) x.strides[rank - 1] = x.strides[axis];
  }
  e.shape.resize(rank);
  for (View& x : e.inputs) {
    x.shape = e.shape;
    x.strides.resize(rank);
  }
}

// Makes an axis two, of which the second has `inner` elements.
void SplitAxis(Expression& e, int axis, int64_t inner) {
  e.shape[axis] /= inner;
  e.shape.insert(e.shape.begin() + axis + 1, inner);
  for (View& x : e.inputs) {
    x.shape = e.shape;
    x.strides.insert(x.strides.begin() + axis, x.strides[axis] * inner);
  }
}

// The producer's inputs as the reader would see them through its own input number `input`, or
// nothing if strides cannot say that. Each axis of the reader must move along one axis of the
// producer and never carry into the next; to that end it splits the reader's axes.
std::optional<Views> SeenThrough(Expression& reader, int input, const Expression& producer) {
  const Shape units = DenseStrides(producer.shape);
  Views seen = producer.inputs;
  Shape reach(units.size());  // The highest coordinate that is read on each axis.
  for (size_t k = 0; k < units.size(); ++k) {
    reach[k] = reader.inputs[input].offset / units[k] % producer.shape[k];
    for (View& x : seen) x.offset += reach[k] * x.strides[k];
  }
  for (View& x : seen) x.strides.clear();
  for (int axis = static_cast<int>(reader.shape.size()) - 1; axis >= 0; --axis) {
    const int64_t stride = reader.inputs[input].strides[axis];
    const int64_t size = reader.shape[axis];
    if (size == 1 || stride == 0) {
      for (View& x : seen) x.strides.push_back(0);
      continue;
    }
    const auto unit = std::ranges::find_if(units, [&](int64_t u) { return u <= stride; });
    if (unit == units.end() || stride % *unit != 0) return std::nullopt;
    const auto k = unit - units.begin();
    const int64_t step = stride / *unit;
    int64_t taken = size;
    if ((size - 1) * step >= producer.shape[k]) {
      taken = producer.shape[k] / step;
      const bool divides = producer.shape[k] % step == 0 && size % taken == 0;
      if (!divides || reader.shape.size() == kMaxRank) return std::nullopt;
      SplitAxis(reader, axis++, taken);
    }
    reach[k] += (taken - 1) * step;
    if (reach[k] >= producer.shape[k]) return std::nullopt;
    for (size_t i = 0; i < seen.size(); ++i) {
      seen[i].strides.push_back(producer.inputs[i].strides[k] * step);
    }
  }
  for (View& x : seen) {
    std::ranges::reverse(x.strides);
    x.shape = reader.shape;
  }
  return seen;
}

class Fuser {
 public:
  explicit Fuser(Binding& binding)
      : steps_(binding.steps), flow_(binding), absorbed_(binding.steps.size()) {}

  void Run() {
    for (size_t i = steps_.size(); i-- > 0;) {
      if (!absorbed_[i]) Grow(steps_[i]);
    }
  }

 private:
  void Grow(Step& root) {
    std::optional<Expression> given = AsExpression(root);
    // The copy's own kernel transposes best.
    if (!given || (IsCopy(*given) && Transposes(given->inputs[0]))) return;
    Writer writer(given->shape);
    const int value =
        writer.AddProgram(given->map, [&](int i) { return Read(writer, given->inputs[i]); });
    std::optional<Expression> e = std::move(writer).Finish(value);
    if (!e) return;
    CountUses(root.inputs, -1);
    CountUses(e->inputs, 1);
    bool changed = e->inputs.size() != root.inputs.size() && root.primitive.Is<Map>();
    while (AbsorbOne(root, *e)) changed = true;
    if (changed) Rewrite(root, *std::move(e));
  }

  // The latest producer first, since the others may feed it.
  bool AbsorbOne(Step& root, Expression& e) {
    std::vector<std::pair<int, int>> candidates;
    for (int i = 0; i < std::ssize(e.inputs); ++i) {
      const int slot = e.inputs[i].slot;
      if (flow_.producer[slot] >= 0 && flow_.uses[slot] == 1) {
        candidates.emplace_back(flow_.producer[slot], i);
      }
    }
    std::ranges::sort(candidates, std::greater());
    for (const auto& [producer, input] : candidates) {
      std::optional<Expression> merged = Merge(e, input, steps_[producer]);
      if (!merged) continue;
      CountUses(e.inputs, -1);
      CountUses(steps_[producer].inputs, -1);
      CountUses(merged->inputs, 1);
      e = *std::move(merged);
      absorbed_[producer] = true;
      NoteFusion(root, steps_[producer]);
      return true;
    }
    return false;
  }

  std::optional<Expression> Merge(const Expression& e, int input, const Step& step) const {
    const View& read = e.inputs[input];
    std::optional<Expression> producer = AsExpression(step);
    if (!producer) return std::nullopt;
    const View& written = step.outputs[0];
    if (written.dtype != read.dtype) return std::nullopt;
    const bool is_free = IsCopy(*producer) && !Transposes(producer->inputs[0]);
    if (!is_free && read.size() > kFewElements && Repeats(read, written.size()))
      return std::nullopt;
    const bool counts =
        std::ranges::count(producer->map.code, Kind::kPosition, &MapInstruction::kind) > 0;
    if (counts && (!read.dense() || read.offset != 0)) return std::nullopt;

    Coalesce(*producer);
    Expression reader = e;
    std::optional<Views> seen = SeenThrough(reader, input, *producer);
    if (!seen) {
      reader = e;
      Coalesce(reader);
      seen = SeenThrough(reader, input, *producer);
    }
    if (!seen) return std::nullopt;
    Writer writer(reader.shape);
    const int value = writer.AddProgram(reader.map, [&](int i) {
      if (i != input) return writer.AddInput(reader.inputs[i]);
      return writer.AddProgram(producer->map, [&](int k) { return Read(writer, (*seen)[k]); });
    });
    return std::move(writer).Finish(value);
  }

  // A constant that is the same everywhere becomes an immediate.
  int Read(Writer& writer, const View& x) const {
    const Tensor* constant = flow_.constant[x.slot];
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.shape[axis] != 1 && x.strides[axis] != 0) constant = nullptr;
    }
    if (constant == nullptr) return writer.AddInput(x);
    MapInstruction immediate = {.kind = Kind::kImmediate, .dtype = x.dtype};
    memcpy(&immediate.bits, constant->data() + x.byte_offset(), SizeOf(x.dtype));
    return writer.Add(immediate);
  }

  void CountUses(const Views& inputs, int change) {
    for (const View& x : inputs) flow_.uses[x.slot] += change;
  }

  static void Rewrite(Step& root, Expression e) {
    View output = root.outputs[0];
    output.shape = e.shape;
    output.strides = DenseStrides(e.shape);
    for (View& x : e.inputs) {
      if (x.dense()) x.strides = output.strides;
    }
    const bool copies = IsCopy(e);
    Step step = MapStep(std::move(e.map), std::move(e.inputs), output);
    if (copies) {
      step.primitive = StridedCopy{};
      step.overwritable = 0;
    }
    step.origin = std::move(root.origin);
    step.fused = std::move(root.fused);
    root = std::move(step);
  }

  std::vector<Step>& steps_;
  // Its `uses` leave out the steps that have been absorbed.
  Dataflow flow_;
  std::vector<bool> absorbed_;
};

}  // namespace

void FuseMaps(Binding& binding) { Fuser(binding).Run(); }

}  // namespace tensord
