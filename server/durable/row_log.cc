#include "server/durable/row_log.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/graph/primitives/movement.h"
#include "kernels/tensor/error.h"
#include "server/durable/coding.h"

namespace tensord::durable {
namespace {

constexpr size_t kPiece = size_t{256} << 10;
// By their numbers in the layout.
constexpr std::array kCombines = {Combine::kSet, Combine::kAdd, Combine::kMul, Combine::kMax,
                                  Combine::kMin};

std::string_view BytesOf(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.bytes()};
}

struct Operand {
  DType dtype = DType::kUInt8;
  std::array<int64_t, 3> shape = {};
  std::string_view bytes;  // Not aligned.
};

void PutOperandHead(std::string& to, const Tensor& tensor) {
  PutText(to, DTypeName(tensor.dtype));
  for (const int64_t size : tensor.shape) PutNumber(to, size);
}

bool ReadOperandHead(Fields& fields, Operand& operand) {
  const std::optional<DType> dtype = ParseDType(fields.Text());
  for (int64_t& size : operand.shape) size = static_cast<int64_t>(fields.Number());
  operand.dtype = dtype.value_or(DType::kUInt8);
  return dtype && CheckedByteSize(*dtype, operand.shape).value_or(0) != 0;
}

template <typename T>
T LoadAt(const char* bytes, size_t index) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

void CombineRun(Combine combine, DType dtype, std::byte* to, const char* from, size_t count) {
  if (combine == Combine::kSet) {
    std::memcpy(to, from, count * SizeOf(dtype));
    return;
  }
  VisitDType(dtype, [&]<typename T>(T) {
    T* elements = reinterpret_cast<T*>(to);
    for (size_t i = 0; i < count; ++i) {
      if constexpr (std::is_same_v<T, bool>) {
        elements[i] = Combined(combine, to[i] != std::byte{0}, from[i] != 0);
      } else {
        elements[i] = Combined(combine, elements[i], LoadAt<T>(from, i));
      }
    }
  });
}

absl::Status AppendPieces(File& log, absl::Span<const std::string_view> pieces, Extent& end) {
  std::string length;
  uint64_t total = 0;
  for (const std::string_view piece : pieces) total += piece.size();
  PutNumber(length, total);
  RunningChecksum checksum(end.checksum);
  uint64_t at = end.bytes;
  const auto write = [&](std::string_view bytes) {
    checksum.Add(bytes);
    return log.Write(std::exchange(at, at + bytes.size()), bytes);
  };
  if (total <= kPiece) {
    for (const std::string_view piece : pieces) length.append(piece);
    pieces = {};
  }
  TD_RETURN_IF_ERROR(write(length));
  for (const std::string_view piece : pieces) TD_RETURN_IF_ERROR(write(piece));
  end = {at, checksum.value()};
  return absl::OkStatus();
}

}  // namespace

absl::Status AppendRows(File& log, const RowUpdate& update, Extent& end) {
  std::string head;
  PutNumber(head, std::ranges::find(kCombines, update.combine) - kCombines.begin());
  PutNumber(head, update.offset);
  PutNumber(head, update.size);
  PutOperandHead(head, update.indices);
  PutOperandHead(head, update.updates);
  return AppendPieces(log, {head, BytesOf(update.indices), BytesOf(update.updates)}, end);
}

absl::Status AppendRecord(File& log, std::string_view record, Extent& end) {
  return AppendPieces(log, {record}, end);
}

absl::Status ReadRecords(File& log, const std::string& path, Extent from, Extent to,
                         const MemoryGrant& grant,
                         absl::FunctionRef<absl::Status(std::string_view)> take) {
  std::string record;
  while (from.bytes < to.bytes) {
    const uint64_t left = to.bytes - from.bytes;
    uint64_t length = 0;
    TD_RETURN_IF_ERROR(log.Read(from.bytes, kNumberBytes, &length));
    if (left < kNumberBytes || length > left - kNumberBytes) {
      return Damaged(path, absl::StrCat("the record at byte ", from.bytes, " is too long"));
    }
    Reservation memory;
    if (length > kPiece) {
      TD_ASSIGN_OR_RETURN(memory, grant(length));
    }
    record.resize(kNumberBytes + length);
    TD_RETURN_IF_ERROR(log.Read(from.bytes, record.size(), record.data()));
    from = {from.bytes + record.size(), Checksum(record, from.checksum)};
    TD_RETURN_IF_ERROR(take(std::string_view(record).substr(kNumberBytes)));
    if (length > kPiece) std::string().swap(record);
  }
  return from == to ? absl::OkStatus() : Damaged(path, "it does not match its checksum");
}

absl::Status ApplyRecord(std::string_view record, const std::string& path, size_t table_bytes,
                         TableEditor edit) {
  const auto senseless = [&] { return Damaged(path, "a record does not fit its tensor"); };
  Fields fields(record);
  const uint64_t combine = fields.Number();
  const uint64_t offset = fields.Number();
  const auto size = static_cast<int64_t>(fields.Number());
  Operand indices;
  Operand updates;
  if (!ReadOperandHead(fields, indices) || !ReadOperandHead(fields, updates)) return senseless();
  indices.bytes = fields.Bytes(ByteSize(indices.dtype, indices.shape));
  updates.bytes = fields.Bytes(ByteSize(updates.dtype, updates.shape));
  const auto [outer, count, inner] = updates.shape;
  const size_t element = SizeOf(updates.dtype);
  const size_t span = CheckedByteSize(updates.dtype, {outer, size, inner}).value_or(SIZE_MAX);
  const char* const index_bytes = indices.bytes.data();
  const bool wide = indices.dtype == DType::kInt64;
  if (!fields.ok() || !fields.empty() || combine >= kCombines.size() || offset % element != 0 ||
      SaturatingAdd(offset, span) > table_bytes || (!wide && indices.dtype != DType::kInt32) ||
      (indices.shape[0] != 1 && indices.shape[0] != outer) || indices.shape[1] != count ||
      (indices.shape[2] != 1 && indices.shape[2] != inner)) {
    return senseless();
  }

  // An index stands for a whole row, or for one element.
  const int64_t runs = indices.shape[2];
  const size_t run = inner / runs;
  const char* from = updates.bytes.data();
  for (int64_t o = 0; o < outer; ++o) {
    const int64_t first = indices.shape[0] == 1 ? 0 : o * count * runs;
    for (int64_t k = 0; k < count * runs; ++k) {
      const int64_t index =
          wide ? LoadAt<int64_t>(index_bytes, first + k) : LoadAt<int32_t>(index_bytes, first + k);
      if (index < -size || index >= size) return senseless();
      const size_t at = (o * size + FromStart(index, size)) * inner + k % runs;
      for (size_t done = 0; done < run;) {
        const size_t part = std::min(run - done, kPiece / element);
        TD_RETURN_IF_ERROR(edit(offset + (at + done) * element, part * element, [&](std::byte* to) {
          CombineRun(kCombines[combine], updates.dtype, to, from, part);
        }));
        from += part * element;
        done += part;
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord::durable
