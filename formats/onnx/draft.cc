#include "formats/onnx/draft.h"

#include <algorithm>
#include <cstring>

namespace tensord::onnx {
namespace {

constexpr size_t kPerString = 96;

std::string OtherDTypeName(int64_t number) {
  constexpr int64_t kString = 8;
  constexpr int64_t kFirst = 14;
  constexpr auto kNames = std::to_array<std::string_view>(
      {"complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
       "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3",
       "float6e3m2"});
  if (number == kString) return "string";
  if (number < kFirst || number >= kFirst + std::ssize(kNames)) {
    return absl::StrCat("number ", number);
  }
  return std::string(kNames[number - kFirst]);
}

// Lists as many as fit in about `room` bytes, and counts the others.
std::string List(const std::set<std::string>& entries, size_t room) {
  std::string out;
  size_t left = entries.size();
  for (const std::string& entry : entries) {
    if (!out.empty() && out.size() + entry.size() > room) break;
    absl::StrAppend(&out, out.empty() ? "" : ", ", entry);
    --left;
  }
  return left == 0 ? out : absl::StrCat(out, " and ", left, " more");
}

}  // namespace

Draft::Draft(ProgramSource& source, int64_t max_nodes)
    : source_(source),
      max_nodes_(max_nodes),
      text_(std::make_shared<absl::node_hash_set<std::string>>()) {
  source.text = text_;
}

std::string_view Draft::Keep(std::string_view text) {
  // Counted each time, since that bounds the time that a function's many calls can take.
  Count(kPerString + text.size());
  const auto known = text_->find(text);
  return known != text_->end() ? *known : *text_->emplace(text).first;
}

std::string_view Draft::FreshName(std::string_view hint) {
  constexpr size_t kLongestHint = 48;
  for (;;) {
    const std::string name = absl::StrCat(hint.substr(0, kLongestHint), "#", ++fresh_names_);
    if (!text_->contains(name)) return Keep(name);
  }
}

int Draft::AddInput(std::string_view name, const Tensor* constant) {
  Count(4 * sizeof(GraphInput));
  if (constant != nullptr) constants_[name] = constant;
  source_.graph.inputs.push_back({.name = name, .constant = constant});
  return source_.graph.num_listed_inputs++;
}

const Tensor* Draft::FindConstant(std::string_view name) const {
  const auto it = constants_.find(name);
  return it == constants_.end() ? nullptr : it->second;
}

absl::Status Draft::AddConstant(std::string_view name, DType dtype, Dims shape,
                                const void* elements) {
  TD_ASSIGN_OR_RETURN(const Tensor* tensor, source_.AddConstant(dtype, shape));
  if (tensor->size() != 0) std::memcpy(tensor->data(), elements, tensor->bytes());
  AddInput(name, tensor);
  return absl::OkStatus();
}

absl::Status Draft::Settle(bool now) {
  constexpr size_t kWorthALock = size_t{64} << 10;
  constexpr size_t kBytesPerNode = 4096;  // On average, with its names and attributes.
  constexpr size_t kSpareBytes = size_t{1} << 20;
  if (nodes_ > max_nodes_ ||
      charged_ + uncharged_ >
          SaturatingAdd(SaturatingMul(max_nodes_, kBytesPerNode), kSpareBytes)) {
    return LimitExceeded("max-nodes", absl::StrCat("with its functions expanded, the model is ",
                                                   "larger than ", max_nodes_, " nodes"));
  }
  if (!now && uncharged_ < kWorthALock) return absl::OkStatus();
  charged_ += uncharged_;
  return source_.memory.Add(std::exchange(uncharged_, 0));
}

void Draft::Lacks(Lack lack, std::string_view what) {
  if (lacks_[static_cast<size_t>(lack)].emplace(what).second) Count(kPerString + what.size());
}

std::optional<DType> Draft::NeedDType(int64_t number) {
  const std::optional<DType> dtype = DTypeFromOnnx(number);
  if (!dtype) Lacks(Lack::kDType, OtherDTypeName(number));
  return dtype;
}

absl::Status Draft::Verdict() const {
  constexpr auto kTitles = std::to_array<std::string_view>(
      {"operators", "opsets", "features", "dtypes", "kinds of value",
       "external data (put each as a resident tensor, and name it in weights)"});
  // A status has room for 2 KiB. The shorter lists go whole, and leave the rest to the longer.
  size_t room = 1600;
  std::array<size_t, kTitles.size()> order = {0, 1, 2, 3, 4, 5};
  std::ranges::stable_sort(order, {}, [&](size_t i) { return lacks_[i].size(); });
  std::array<std::string, kTitles.size()> lists;
  for (size_t n = 0; n < order.size(); ++n) {
    lists[order[n]] = List(lacks_[order[n]], room / std::min<size_t>(2, order.size() - n));
    room -= std::min(room, lists[order[n]].size());
  }
  std::string all;
  for (size_t i = 0; i < lists.size(); ++i) {
    if (!lists[i].empty())
      absl::StrAppend(&all, all.empty() ? "" : "; ", kTitles[i], ": ", lists[i]);
  }
  if (all.empty()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kUnimplemented, "UNSUPPORTED_MODEL", "",
                   absl::StrCat("the model needs what this server lacks: ", all));
}

}  // namespace tensord::onnx
