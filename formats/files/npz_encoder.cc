// Never seeks, so that it can write to a pipe, and always writes zip64, so that a file of over 4
// GiB is made by the same code as any other.
#define ZLIB_CONST
#include <zlib.h>

#include "formats/files/encoder.h"
#include "formats/files/npy.h"
#include "formats/files/zip.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

constexpr uint16_t kVersion = 45;     // The first with zip64.
constexpr uint16_t kFlags = 0x0808;   // Names are UTF-8, and sizes follow the data.
constexpr uint32_t kTime = 0x210000;  // 1 January 1980, so that equal tensors give equal files.
constexpr uint16_t kMadeBy = 0x300 | kVersion;  // On Unix.
constexpr uint32_t kPermissions = 0100644U << 16;

// The part that a member's two headers share.
std::string Description(const zip::Member& member, uint16_t extra_bytes) {
  return Pack(kVersion, kFlags, member.method, kTime, member.crc, zip::kSeeZip64, zip::kSeeZip64,
              static_cast<uint16_t>(member.name.size()), extra_bytes);
}

class Npz final : public Encoder {
 public:
  Npz(OutputFile& out, bool compress) : Encoder(out), compress_(compress) {}
  ~Npz() override { deflateEnd(&zlib_); }

  absl::Status Start(const std::vector<TensorEntry>& tensors) override {
    for (const TensorEntry& tensor : tensors) {
      if (tensor.name.size() > UINT16_MAX - 4 || tensor.name.find('\0') != std::string::npos) {
        return Invalid("an .npz cannot hold the name ", Quote(tensor.name));
      }
    }
    if (compress_ && deflateInit2(&zlib_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, 8,
                                  Z_DEFAULT_STRATEGY) != Z_OK) {
      return absl::ResourceExhaustedError("there is no memory to compress it");
    }
    return absl::OkStatus();
  }

  absl::Status Open(const TensorEntry& tensor) override {
    member_ = {.name = tensor.name + ".npy",
               .method = compress_ ? zip::kDeflated : zip::kStored,
               .offset = out_.written()};
    const std::string extra = Pack(zip::kZip64Tag, uint16_t{16}, uint64_t{0}, uint64_t{0});
    TD_RETURN_IF_ERROR(out_.Write(absl::StrCat(
        Pack(zip::kLocalHeader), Description(member_, extra.size()), member_.name, extra)));
    start_ = out_.written();
    return Put(NpyHeader(tensor.dtype, tensor.shape));
  }

  absl::Status Put(std::string_view bytes) override {
    member_.crc = crc32_z(member_.crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    member_.bytes += bytes.size();
    if (!compress_) return out_.Write(bytes);
    for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
      TD_RETURN_IF_ERROR(Deflate(bytes.substr(done, kPieceBytes), Z_NO_FLUSH));
    }
    return absl::OkStatus();
  }

  absl::Status Close() override {
    if (compress_) {
      TD_RETURN_IF_ERROR(Deflate("", Z_FINISH));
      deflateReset(&zlib_);
    }
    member_.packed_bytes = out_.written() - start_;
    const std::string extra =
        Pack(zip::kZip64Tag, uint16_t{24}, member_.bytes, member_.packed_bytes, member_.offset);
    // The zeros are the comment's length, the disk and the kind of contents.
    absl::StrAppend(&directory_, Pack(zip::kCentralHeader, kMadeBy),
                    Description(member_, extra.size()),
                    Pack(uint16_t{0}, uint16_t{0}, uint16_t{0}, kPermissions, zip::kSeeZip64),
                    member_.name, extra);
    ++count_;
    return out_.Write(Pack(zip::kDescriptor, member_.crc, member_.packed_bytes, member_.bytes));
  }

  absl::Status Finish() override {
    constexpr uint32_t kDisk = 0;
    const uint64_t offset = out_.written();
    const uint64_t bytes = directory_.size();
    const auto short_count = static_cast<uint16_t>(std::min<uint64_t>(count_, UINT16_MAX));
    const auto shorten = [](uint64_t x) { return x < zip::kSeeZip64 ? x : zip::kSeeZip64; };
    return out_.Write(absl::StrCat(
        directory_,
        Pack(zip::kEnd64, uint64_t{44}, kMadeBy, kVersion, kDisk, kDisk, count_, count_, bytes,
             offset),
        Pack(zip::kEnd64Locator, kDisk, offset + bytes, uint32_t{1}),
        Pack(zip::kEnd, kDisk, short_count, short_count, static_cast<uint32_t>(shorten(bytes)),
             static_cast<uint32_t>(shorten(offset)), uint16_t{0})));
  }

 private:
  absl::Status Deflate(std::string_view bytes, int flush) {
    zlib_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    zlib_.avail_in = bytes.size();
    piece_.resize(kPieceBytes);
    do {
      zlib_.next_out = reinterpret_cast<Bytef*>(piece_.data());
      zlib_.avail_out = piece_.size();
      deflate(&zlib_, flush);
      TD_RETURN_IF_ERROR(out_.Write({piece_.data(), piece_.size() - zlib_.avail_out}));
    } while (zlib_.avail_out == 0);
    return absl::OkStatus();
  }

  bool compress_;
  z_stream zlib_ = {};
  std::string piece_;
  zip::Member member_;
  uint64_t start_ = 0;  // Of the member's data.
  uint64_t count_ = 0;
  std::string directory_;
};

}  // namespace

std::unique_ptr<Encoder> NpzEncoder(OutputFile& out, bool compress) {
  return std::make_unique<Npz>(out, compress);
}

}  // namespace tensord::files
