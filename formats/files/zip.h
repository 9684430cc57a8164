// As much of the ZIP format as an .npz uses.
#ifndef TENSORD_FORMATS_FILES_ZIP_H_
#define TENSORD_FORMATS_FILES_ZIP_H_

#include <cstdint>
#include <string>

namespace tensord::files::zip {

// What each kind of record begins with.
inline constexpr uint32_t kLocalHeader = 0x04034b50;
inline constexpr uint32_t kDescriptor = 0x08074b50;
inline constexpr uint32_t kCentralHeader = 0x02014b50;
inline constexpr uint32_t kEnd64 = 0x06064b50;
inline constexpr uint32_t kEnd64Locator = 0x07064b50;
inline constexpr uint32_t kEnd = 0x06054b50;

inline constexpr uint16_t kStored = 0;
inline constexpr uint16_t kDeflated = 8;

// A size or an offset of kSeeZip64 is in the extra field that has this tag.
inline constexpr uint16_t kZip64Tag = 1;
inline constexpr uint32_t kSeeZip64 = 0xffffffff;

struct Member {
  std::string name;
  uint16_t flags = 0;
  uint16_t method = kStored;
  uint32_t crc = 0;
  uint64_t packed_bytes = 0;
  uint64_t bytes = 0;
  uint64_t offset = 0;  // Of its local header.
};

}  // namespace tensord::files::zip

#endif  // TENSORD_FORMATS_FILES_ZIP_H_
