// What each format gives to TensorWriter.
#ifndef TENSORD_FORMATS_FILES_ENCODER_H_
#define TENSORD_FORMATS_FILES_ENCODER_H_

#include "formats/files/output_file.h"
#include "formats/files/writer.h"

namespace tensord::files {

// Is called in this order: Start; for each tensor Open, Put as often as need be, and Close; Finish.
class Encoder {
 public:
  explicit Encoder(OutputFile& out) : out_(out) {}
  virtual ~Encoder() = default;

  // No name is empty or comes twice.
  virtual absl::Status Start(const std::vector<TensorEntry>&) { return absl::OkStatus(); }
  virtual absl::Status Open(const TensorEntry&) { return absl::OkStatus(); }
  // Whole elements.
  virtual absl::Status Put(std::string_view bytes) { return out_.Write(bytes); }
  virtual absl::Status Close() { return absl::OkStatus(); }
  virtual absl::Status Finish() { return absl::OkStatus(); }

 protected:
  OutputFile& out_;
};

std::unique_ptr<Encoder> NpzEncoder(OutputFile& out, bool compress);
std::unique_ptr<Encoder> JsonEncoder(OutputFile& out);
std::unique_ptr<Encoder> CsvEncoder(OutputFile& out, char delimiter);

// `text`, which is UTF-8, as a JSON string.
std::string JsonString(std::string_view text);

}  // namespace tensord::files

#endif  // TENSORD_FORMATS_FILES_ENCODER_H_
