#include <zlib.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "formats/files/npy.h"
#include "formats/files/zip.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

using zip::Member;

absl::Status Damaged(std::string_view how) { return Invalid("it is damaged: ", how); }

absl::StatusOr<std::string> ReadRecord(const InputFile& file, uint64_t offset, size_t bytes,
                                       std::optional<uint32_t> signature = std::nullopt) {
  if (offset > file.size() || bytes > file.size() - offset) {
    return Damaged("its directory points beyond its end");
  }
  std::string record(bytes, '\0');
  TD_RETURN_IF_ERROR(file.Read(offset, bytes, record.data()));
  if (signature && Load<uint32_t>(record.data()) != *signature) {
    return Damaged(absl::StrCat("the record at byte ", offset, " is not what its directory says"));
  }
  return record;
}

struct Directory {
  uint64_t bytes = 0;
  uint64_t offset = 0;
};

absl::StatusOr<Directory> FindDirectory(const InputFile& file) {
  constexpr size_t kEndBytes = 22;
  constexpr size_t kLocatorBytes = 20;
  const size_t length = std::min(file.size(), kLocatorBytes + kEndBytes + UINT16_MAX);
  TD_ASSIGN_OR_RETURN(const std::string tail, ReadRecord(file, file.size() - length, length));
  for (size_t back = kEndBytes; back <= length; ++back) {
    const char* end = &tail[length - back];
    if (Load<uint32_t>(end) != zip::kEnd || Load<uint16_t>(end + 20) != back - kEndBytes) continue;
    if (length - back < kLocatorBytes ||
        Load<uint32_t>(end - kLocatorBytes) != zip::kEnd64Locator) {
      return Directory{Load<uint32_t>(end + 12), Load<uint32_t>(end + 16)};
    }
    TD_ASSIGN_OR_RETURN(const std::string end64,
                        ReadRecord(file, Load<uint64_t>(end - kLocatorBytes + 8), 56, zip::kEnd64));
    return Directory{Load<uint64_t>(&end64[40]), Load<uint64_t>(&end64[48])};
  }
  return Invalid("it does not end with a zip directory, so it is cut short or damaged");
}

void ReadZip64Field(std::string_view extra, Member& member) {
  while (extra.size() >= 4) {
    std::string_view field = extra.substr(4, Load<uint16_t>(&extra[2]));
    const bool found = Load<uint16_t>(&extra.front()) == zip::kZip64Tag;
    extra.remove_prefix(4 + field.size());
    if (!found) continue;
    for (uint64_t* value : {&member.bytes, &member.packed_bytes, &member.offset}) {
      if (*value != zip::kSeeZip64 || field.size() < 8) continue;
      *value = Load<uint64_t>(&field.front());
      field.remove_prefix(8);
    }
  }
}

absl::StatusOr<std::vector<Member>> ReadDirectory(const InputFile& file) {
  constexpr size_t kFixed = 46;
  TD_ASSIGN_OR_RETURN(const Directory directory, FindDirectory(file));
  std::vector<Member> members;
  uint64_t done = 0;
  while (done < directory.bytes) {
    const uint64_t at = directory.offset + done;
    TD_ASSIGN_OR_RETURN(const std::string fixed, ReadRecord(file, at, kFixed, zip::kCentralHeader));
    const size_t name_bytes = Load<uint16_t>(&fixed[28]);
    TD_ASSIGN_OR_RETURN(const std::string rest,
                        ReadRecord(file, at + kFixed, name_bytes + Load<uint16_t>(&fixed[30])));
    members.push_back({.name = rest.substr(0, name_bytes),
                       .flags = Load<uint16_t>(&fixed[8]),
                       .method = Load<uint16_t>(&fixed[10]),
                       .crc = Load<uint32_t>(&fixed[16]),
                       .packed_bytes = Load<uint32_t>(&fixed[20]),
                       .bytes = Load<uint32_t>(&fixed[24]),
                       .offset = Load<uint32_t>(&fixed[42])});
    ReadZip64Field(std::string_view(rest).substr(name_bytes), members.back());
    done += kFixed + rest.size() + Load<uint16_t>(&fixed[32]);
  }
  if (done != directory.bytes) return Damaged("its directory is not of the size it claims");
  return members;
}

// Checks the CRC as the last byte is read. Stays where it is made, as zlib requires.
class MemberStream {
 public:
  MemberStream(ByteStream packed, Member member)
      : packed_(std::move(packed)), left_(std::move(member)) {
    ready_ = left_.method == zip::kDeflated && inflateInit2(&zlib_, -MAX_WBITS) == Z_OK;
  }
  MemberStream(const MemberStream&) = delete;
  ~MemberStream() {
    if (ready_) inflateEnd(&zlib_);
  }

  absl::Status Read(char* into, size_t count) {
    for (size_t done = 0; done < count;) {
      const size_t step = std::min(count - done, 16 * kPieceBytes);
      TD_RETURN_IF_ERROR(left_.method == zip::kStored ? packed_(into + done, step)
                                                      : Inflate(into + done, step));
      crc_ = crc32(crc_, reinterpret_cast<const Bytef*>(into + done), step);
      done += step;
    }
    left_.bytes -= count;
    if (left_.bytes == 0 && crc_ != left_.crc) return Damaged("its CRC-32 checksum is wrong");
    return absl::OkStatus();
  }

 private:
  absl::Status Inflate(char* into, size_t count) {
    if (!ready_) return absl::ResourceExhaustedError("there is no memory to inflate it");
    zlib_.next_out = reinterpret_cast<Bytef*>(into);
    zlib_.avail_out = count;
    while (zlib_.avail_out > 0) {
      if (zlib_.avail_in == 0) {
        piece_.resize(std::min<uint64_t>(left_.packed_bytes, kPieceBytes));
        TD_RETURN_IF_ERROR(packed_(piece_.data(), piece_.size()));
        left_.packed_bytes -= piece_.size();
        zlib_.next_in = reinterpret_cast<Bytef*>(piece_.data());
        zlib_.avail_in = piece_.size();
      }
      const int result = inflate(&zlib_, Z_NO_FLUSH);
      if (result != Z_OK && (result != Z_STREAM_END || zlib_.avail_out > 0)) {
        return Damaged(zlib_.msg != nullptr ? zlib_.msg : "its compressed bytes end too soon");
      }
    }
    return absl::OkStatus();
  }

  ByteStream packed_;
  Member left_;  // Its sizes count down.
  z_stream zlib_ = {};
  bool ready_ = false;
  std::string piece_;
  uint32_t crc_ = 0;
};

class Npz final : public Archive {
 public:
  explicit Npz(FilePtr file) : file_(std::move(file)) { names.clear(); }

  absl::Status Add(Member member) {
    std::string_view name = member.name;
    if (name.ends_with("data.pkl")) {
      return Invalid("it is a pickle, as torch.save writes, and loading one can run code; ",
                     "save it with safetensors.torch.save_file");
    }
    if (name == "[Content_Types].xml" || name == "mimetype") {
      return Invalid("it is a spreadsheet or a document; save it as CSV");
    }
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) return absl::OkStatus();
    if (absl::ConsumeSuffix(&name, ".npy")) {
      names.emplace_back(name);
      members_.push_back(std::move(member));
    } else {
      notes.push_back(absl::StrCat("skipped ", Show(name), ", which is not an .npy file"));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Elements> Read(size_t index, const ReadOptions&) const override {
    constexpr size_t kFixed = 30;
    const Member& member = members_[index];
    if ((member.flags & 1) != 0) return Invalid("it is encrypted");
    if (member.method != zip::kStored && member.method != zip::kDeflated) {
      return Invalid("it is compressed by zip method ", member.method,
                     ", but only deflate is read, which numpy.savez_compressed uses");
    }
    TD_ASSIGN_OR_RETURN(
        const std::string local,
        ReadRecord(*file_, member.offset, kFixed + member.name.size(), zip::kLocalHeader));
    const size_t start = member.offset + local.size() + Load<uint16_t>(&local[28]);
    // Names have no checksum, but each is written twice.
    if (Load<uint16_t>(&local[26]) != member.name.size() || !local.ends_with(member.name) ||
        SaturatingAdd(start, member.packed_bytes) > file_->size() ||
        (member.method == zip::kStored && member.packed_bytes != member.bytes)) {
      return Damaged("it does not agree with the zip directory");
    }
    auto stream = std::make_unique<MemberStream>(StreamFrom(file_, start), member);
    return ReadNpy([stream = std::move(stream)](char* into,
                                                size_t count) { return stream->Read(into, count); },
                   member.bytes, nullptr);
  }

 private:
  FilePtr file_;
  std::vector<Member> members_;
};

}  // namespace

absl::StatusOr<ArchivePtr> OpenNpz(FilePtr file) {
  TD_ASSIGN_OR_RETURN(std::vector<Member> members, ReadDirectory(*file));
  auto npz = std::make_shared<Npz>(std::move(file));
  for (Member& member : members) TD_RETURN_IF_ERROR(npz->Add(std::move(member)));
  if (npz->names.empty()) return Invalid("it is a zip archive with no .npy file in it");
  return npz;
}

}  // namespace tensord::files
