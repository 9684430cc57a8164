// The cases of GatherRows, GatherReduce and PadSegments, and of their faults.
#include <array>
#include <optional>

#include "absl/strings/str_cat.h"
#include "tests/kernels/case_builder.h"

namespace tensord::testing {
namespace {

using absl::StrCat;
using enum DType;
using enum Reduction;

constexpr int64_t kVast = int64_t{1} << 50;
constexpr std::array<DType, 2> kIndexTypes = {kInt32, kInt64};

// Positions, from the end if negative, and the values to put there.
using Edits = std::vector<std::pair<int64_t, int64_t>>;

Numbers Edit(Numbers numbers, const Edits& edits) {
  for (const auto& [at, value] : edits) numbers[at < 0 ? std::ssize(numbers) + at : at] = value;
  return numbers;
}

Padding Pad(int64_t id) { return {.enabled = true, .id = id}; }

// Every third id is the padding, and all are if the table has no rows.
Numbers MakeIds(CaseBuilder& b, int64_t count, int64_t rows, Padding padding) {
  Numbers ids = rows == 0 ? Numbers(count, padding.id) : b.Ids(count, rows);
  for (int64_t i = 1; padding.enabled && i < count; i += 3) ids[i] = padding.id;
  return ids;
}

struct Lookup {
  DType dtype = kFloat32;
  DType index = kInt64;
  int64_t rows = 11;
  int64_t width = 5;
  int64_t count = 37;
  Padding padding;
  Edits id_edits;

  void operator()(CaseBuilder& b) const {
    const View w = b.Input(dtype, {rows, width});
    const View ids = b.Index(index, Edit(MakeIds(b, count, rows, padding), id_edits));
    b.Apply(GatherRows{.padding = padding}, {w, ids}, dtype, {count, width});
  }
};

struct Bags {
  DType dtype = kFloat32;
  DType index = kInt64;
  Reduction reduction = kSum;
  Values values = Values::kModerate;
  int64_t rows = 23;
  int64_t width = 5;
  int64_t bags = 9;
  // Bags have random lengths up to `longest`, unless one of the next two is given.
  int64_t longest = 11;
  std::optional<int64_t> fixed_length;
  Numbers offsets;
  bool weights = false;
  Padding padding;
  Edits id_edits;
  Edits offset_edits;

  void operator()(CaseBuilder& b) const {
    const Numbers starts = fixed_length || !offsets.empty() ? offsets : b.Offsets(bags, longest);
    const int64_t count = fixed_length ? bags * *fixed_length : starts.back();
    std::vector<View> inputs = {b.Input(dtype, {rows, width}, values),
                                b.Index(index, Edit(MakeIds(b, count, rows, padding), id_edits))};
    // Ids and offsets need not be of one dtype.
    const DType offset_type = width % 2 == 1 ? index : kInt32;
    if (!fixed_length) inputs.push_back(b.Index(offset_type, Edit(starts, offset_edits)));
    if (weights) inputs.push_back(b.Input(dtype, {count}, Values::kModerate));
    const GatherReduce op = {.reduction = reduction,
                             .padding = padding,
                             .has_offsets = !fixed_length,
                             .has_weights = weights};
    b.Apply(op, inputs, dtype, {fixed_length ? bags : std::ssize(starts) - 1, width});
  }
};

struct Ragged {
  DType dtype = kFloat32;
  DType index = kInt64;
  int64_t rows = 19;
  int64_t length = 5;
  int64_t longest = 8;
  int64_t spare = 0;  // Values after the last offset.
  Edits offset_edits;

  void operator()(CaseBuilder& b) const {
    const Numbers offsets = b.Offsets(rows, longest);
    const View x = b.Input(dtype, {offsets.back() + spare});
    b.Apply(PadSegments{}, {x, b.Index(index, Edit(offsets, offset_edits))}, dtype, {rows, length});
  }
};

void AddGatherRowsCases(CaseTable& table) {
  const auto add = [&](const std::string& detail, const Lookup& lookup) {
    table.Add(StrCat("gather_rows/", lookup.dtype, "/", detail, ",ids=", lookup.index), lookup);
  };
  for (const DType dtype : kAllDTypes) {
    add("width=3", {.dtype = dtype, .index = kInt32, .width = 3});
    add("width=16", {.dtype = dtype, .width = 16, .padding = Pad(4)});
  }
  for (const DType dtype : {kUInt8, kBFloat16, kFloat32, kInt64}) {
    for (const int64_t width : {1, 2, 7, 12, 33, 64, 384, 2051}) {
      add(StrCat("width=", width), {.dtype = dtype,
                                    .width = width,
                                    .count = width > 64 ? 5 : 37,
                                    .padding = Pad(width % 11)});
    }
  }
  for (const DType index : kIndexTypes) {
    for (const int64_t id : {0, 10, 11, -1, -7, 2000000000}) {
      add(StrCat("padding=", id), {.index = index, .padding = Pad(id)});
    }
    add("only_padding,no_rows", {.index = index, .rows = 0, .padding = Pad(0)});
    add("no_ids", {.index = index, .count = 0});
    add("no_ids,vast_width", {.index = index, .rows = 0, .width = kVast, .count = 0});
    add("width=0", {.index = index, .rows = index == kInt64 ? kVast : 1 << 30, .width = 0});
    add("sparse_table", {.index = index, .rows = 1100, .width = 65, .padding = Pad(-5)});
  }
  add("padding=2^62", {.rows = 1100, .width = 65, .padding = Pad(int64_t{1} << 62)});
  table.AddLarge("gather_rows/float32/ids=70001",
                 Lookup{.rows = 9001, .width = 16, .count = 70001, .padding = Pad(3)});
  table.AddLarge(
      "gather_rows/uint8/width=1,ids=300007",
      Lookup{.dtype = kUInt8, .index = kInt32, .rows = 400000, .width = 1, .count = 300007});
  table.AddLarge(
      "gather_rows/int16/vast_rows",
      Lookup{.dtype = kInt16, .rows = 3, .width = 200003, .count = 5, .padding = Pad(1)});
}

void AddGatherReduceCases(CaseTable& table) {
  const auto name = [](const std::string& detail, const Bags& bags) {
    constexpr std::array<const char*, 3> kNames = {"sum", "mean", "max"};
    return StrCat("gather_reduce/", bags.dtype, "/", kNames[static_cast<int>(bags.reduction)], ",",
                  detail, ",ids=", bags.index);
  };
  const auto add = [&](const std::string& detail, const Bags& bags) {
    table.Add(name(detail, bags), bags);
  };
  const auto add_large = [&](const std::string& detail, const Bags& bags) {
    table.AddLarge(name(detail, bags), bags);
  };
  for (const DType dtype : kAllDTypes) {
    if (dtype == kBool) continue;
    for (const Reduction r : {kSum, kMean, kMax}) {
      add("width=3", {.dtype = dtype, .index = kInt32, .reduction = r, .width = 3});
      add("width=144,special", {.dtype = dtype,
                                .reduction = r,
                                .values = r == kMax ? Values::kSpecial : Values::kSprinkled,
                                .width = 144,
                                .bags = 4,
                                .padding = Pad(4)});
      add("long_bags", {.dtype = dtype, .reduction = r, .width = 9, .offsets = {0, 257, 257, 900}});
    }
    add("weights", {.dtype = dtype, .width = 40, .weights = true, .padding = Pad(-3)});
    if (kFloatTypes.contains(dtype)) {
      add("weights,wide", {.dtype = dtype, .width = 301, .weights = true, .padding = Pad(4)});
    }
    add("weights,no_offsets", {.dtype = dtype, .width = 7, .fixed_length = 4, .weights = true});
  }
  for (const int64_t width : {1, 8, 17, 32, 64, 77, 100, 384, 1031}) {
    add(StrCat("width=", width), {.rows = 7, .width = width, .bags = 4, .longest = 5});
  }
  // The CPU has a loop for rows of whole lines, for the bags that enough ids follow.
  for (const int64_t width : {16, 32, 48, 64, 96, 128}) {
    add(StrCat("lines,width=", width), {.width = width, .offsets = {0, 9, 9, 30, 41, 60}});
  }
  add("lines,padding", {.width = 16, .fixed_length = 9, .padding = Pad(4)});
  for (const Reduction r : {kSum, kMean, kMax}) {
    add("no_offsets", {.index = kInt32, .reduction = r, .fixed_length = 6, .padding = Pad(0)});
    add("bags_of_one", {.reduction = r, .width = 16, .fixed_length = 1, .padding = Pad(99)});
    add("bags_of_none", {.reduction = r, .fixed_length = 0});
    add("empty_bags", {.reduction = r, .longest = 0});
    add("only_padding", {.reduction = r, .rows = 0, .offsets = {0, 3, 700}, .padding = Pad(2)});
    add("sparse_table", {.reduction = r, .rows = 1100, .width = 65, .padding = Pad(kVast)});
    add("long_and_special",
        {.reduction = r, .values = Values::kSprinkled, .width = 20, .offsets = {0, 2, 2500, 2503}});
    add("longer_bag", {.dtype = kInt8, .reduction = r, .width = 2, .offsets = {0, 1, 2500}});
    const int64_t vast = r == kSum ? 2000003 : 200003;
    add_large("one_vast_bag", {.index = kInt32,
                               .reduction = r,
                               .values = Values::kPositive,
                               .rows = 3,
                               .width = 1,
                               .offsets = {0, 2, vast, vast + 2}});
  }
  add("long_and_wide", {.dtype = kFloat16, .rows = 3, .width = 1030, .offsets = {0, 300}});
  add("no_bags", {.bags = 0});
  add("no_bags,no_offsets", {.bags = 0, .fixed_length = 3});
  add("no_bags,vast_width", {.rows = 0, .width = kVast, .bags = 0});
  add("width=0", {.rows = kVast, .width = 0});
  add("width=0,vast_bags", {.width = 0, .bags = kVast, .fixed_length = 0});
  for (const DType dtype : {kFloat16, kBFloat16, kFloat64, kInt32}) {
    add_large("vast_bag", {.dtype = dtype,
                           .reduction = kMean,
                           .values = Values::kPositive,
                           .width = 2,
                           .bags = 1,
                           .fixed_length = 200003,
                           .padding = Pad(1)});
  }
  add_large("vast_and_wide", {.rows = 5, .width = 1027, .offsets = {0, 2100}, .weights = true});
  add_large("bags=70001", {.rows = 9001, .width = 8, .bags = 70001, .longest = 3, .weights = true});
  add_large("a_million_empty_bags", {.index = kInt32, .width = 1, .bags = 1000003, .longest = 0});
}

void AddPadSegmentsCases(CaseTable& table) {
  const auto add = [&](const std::string& detail, const Ragged& ragged) {
    table.Add(StrCat("pad_segments/", ragged.dtype, "/", detail, ",offsets=", ragged.index),
              ragged);
  };
  for (const DType dtype : kAllDTypes) {
    add("length=3", {.dtype = dtype, .index = kInt32, .length = 3, .longest = 5, .spare = 2});
  }
  for (const DType dtype : {kUInt8, kBFloat16, kFloat32, kInt64}) {
    for (const int64_t length : {1, 7, 16, 33, 64, 300, 2051}) {
      add(StrCat("length=", length), {.dtype = dtype,
                                      .rows = length > 64 ? 5 : 19,
                                      .length = length,
                                      .longest = length + length / 2 + 1});
    }
  }
  add("no_values", {.length = 40, .longest = 0});
  add("no_rows", {.rows = 0, .length = kVast, .spare = 3});
  add("length=0", {.length = 0});
  table.AddLarge("pad_segments/float32/rows=70001",
                 Ragged{.rows = 70001, .length = 8, .longest = 11});
  table.AddLarge("pad_segments/int16/vast_rows",
                 Ragged{.dtype = kInt16, .rows = 5, .length = 150001, .longest = 200000});
}

void AddFaultCases(CaseTable& table) {
  for (const DType index : kIndexTypes) {
    const int64_t top = index == kInt32 ? kHighest<int32_t> : kHighest<int64_t>;
    const auto add = [&](const char* primitive, const char* detail, const CaseTable::Build& build) {
      table.Add(StrCat(primitive, "/float32/fault=", detail, ",index=", index), build);
    };
    const std::array<std::pair<const char*, Edits>, 6> bad_ids = {{
        {"id_is_rows", {{17, 11}}},
        {"negative_id", {{0, -1}}},
        {"last_id", {{-1, top}}},
        {"lowest_id", {{9, -top - 1}}},
        {"low_half_is_a_row", {{9, index == kInt32 ? 1 << 16 : int64_t{1} << 32}}},
        {"first_of_many_ids", {{30, -2}, {6, 500}, {7, 400}, {-1, 300}}},
    }};
    for (const auto& [detail, edits] : bad_ids) {
      add("gather_rows", detail, Lookup{.index = index, .id_edits = edits});
      add("gather_reduce", detail,
          Bags{.index = index, .rows = 11, .offsets = {0, 9, 9, 37}, .id_edits = edits});
    }
    const Edits past = {{20, 23}};
    add("gather_rows", "id_beside_padding",
        Lookup{.index = index, .padding = Pad(22), .id_edits = past});
    add("gather_rows", "id,no_rows", Lookup{.index = index, .rows = 0});
    add("gather_rows", "id,width=0", Lookup{.index = index, .width = 0, .id_edits = past});
    add("gather_reduce", "id,width=0",
        Bags{.index = index, .width = 0, .fixed_length = 3, .id_edits = past});
    add("gather_reduce", "id,lines",
        Bags{.index = index, .width = 16, .fixed_length = 9, .id_edits = past});
    add("gather_reduce", "id,wide",
        Bags{.index = index, .width = 300, .fixed_length = 7, .id_edits = past});
    add("gather_reduce", "id,no_rows", Bags{.index = index, .reduction = kMax, .rows = 0});

    add("gather_rows", "id,long_rows",
        Lookup{.index = index, .width = 600, .count = 3, .id_edits = {{1, -1}}});
    for (const int64_t at : {600, 3300}) {
      add("gather_reduce", at == 600 ? "id,long_bag" : "id,longer_bag",
          Bags{.index = index, .width = 2, .offsets = {0, 700, 3400}, .id_edits = {{at, 23}}});
    }

    const std::array<std::pair<const char*, Edits>, 7> bad_offsets = {{
        {"first_offset", {{0, 1}}},
        {"negative_first_offset", {{0, -1}}},
        {"falling_offset", {{12, 1}}},
        {"lowest_offset", {{5, -top - 1}}},
        {"vast_offset", {{9, top}}},
        {"last_offset", {{-1, 5000}}},
        {"first_of_many_offsets", {{15, -4}, {3, 9000}, {4, 8000}}},
    }};
    for (const auto& [detail, edits] : bad_offsets) {
      add("pad_segments", detail, Ragged{.index = index, .offset_edits = edits});
      add("gather_reduce", detail, Bags{.index = index, .bags = 19, .offset_edits = edits});
    }
    const Edits falls = {{8, 0}};
    add("pad_segments", "offset,length=0",
        Ragged{.index = index, .length = 0, .offset_edits = falls});
    add("pad_segments", "offset,no_rows",
        Ragged{.index = index, .rows = 0, .spare = 3, .offset_edits = {{0, 2}}});
    add("gather_reduce", "offset,width=0", Bags{.index = index, .width = 0, .offset_edits = falls});
    add("gather_reduce", "offsets_end_early",
        Bags{.index = index, .offsets = {0, 4, 9}, .offset_edits = {{-1, 8}}});
    add("gather_reduce", "ids_but_no_bags",
        Bags{.index = index, .offsets = {4}, .offset_edits = {{0, 0}}});
    add("gather_reduce", "offsets_before_ids",
        Bags{.index = index, .id_edits = {{0, -1}}, .offset_edits = falls});
  }

  // The later steps would take what the faulty one leaves as ids, and have a fault of their own.
  table.Add("gather_rows/int64/fault=steps_after_a_fault", [](CaseBuilder& b) {
    const View w = b.Input(kInt64, {11, 1});
    const View good = b.Index(kInt32, b.Ids(37, 11));
    const View bad = b.Index(kInt32, Edit(b.Ids(37, 11), {{30, 11}}));
    const View worse = b.Index(kInt64, {-1, 0});
    b.Apply(GatherRows{}, {w, good}, kInt64, {37, 1});
    View junk = b.Apply(GatherRows{}, {w, bad}, kInt64, {37, 1});
    junk.shape = {37};
    junk.strides = {1};
    b.Apply(GatherRows{}, {w, junk}, kInt64, {37, 1});
    b.Apply(PadSegments{}, {junk, worse}, kInt64, {1, 4});
  });

  const Edits far_apart = {{-1, -3}, {150000, 77}, {70001, -99}, {70002, 98}};
  table.AddLarge("gather_rows/float32/fault=far_apart",
                 Lookup{.width = 1, .count = 200003, .id_edits = far_apart});
  table.AddLarge("gather_reduce/float32/fault=far_apart", Bags{.width = 1,
                                                               .bags = 200003,
                                                               .longest = 2,
                                                               .id_edits = {{0, -1}},
                                                               .offset_edits = far_apart});
  table.AddLarge("pad_segments/float32/fault=far_apart",
                 Ragged{.rows = 200003, .length = 1, .longest = 2, .offset_edits = far_apart});
}

}  // namespace

void AddIndexedCases(CaseTable& table) {
  AddGatherRowsCases(table);
  AddGatherReduceCases(table);
  AddPadSegmentsCases(table);
  AddFaultCases(table);
}

}  // namespace tensord::testing
