#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "formats/files/encoder.h"
#include "formats/files/number.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

// One tensor is the server's Tensor message, and several are an object of those by name.
class Json final : public Encoder {
 public:
  using Encoder::Encoder;

  absl::Status Start(const std::vector<TensorEntry>& tensors) override {
    named_ = tensors.size() > 1;
    return out_.Write(named_ ? "{" : "");
  }

  absl::Status Open(const TensorEntry& tensor) override {
    dtype_ = tensor.dtype;
    // With no elements the lists are flat, however many empty rows there are.
    shape_ = NumElements(tensor.shape) == 0 ? Shape{0} : tensor.shape;
    index_.assign(shape_.size(), 0);
    text_ =
        named_ ? absl::StrCat(std::exchange(before_, ",\n"), JsonString(tensor.name), ": ") : "";
    absl::StrAppend(&text_, "{\"dtype\": \"", dtype_, "\", \"shape\": [",
                    absl::StrJoin(tensor.shape, ", "), "], \"values\": ");
    text_.append(shape_.size(), '[');
    return out_.Write(text_);
  }

  absl::Status Put(std::string_view bytes) override {
    for (size_t i = 0; i < bytes.size(); i += SizeOf(dtype_)) {
      // JSON has no NaN, and many of its readers round what a double cannot hold.
      const Number number = LoadNumber(dtype_, &bytes[i]);
      const bool quoted = number.kind == Number::Kind::kInteger
                              ? number.magnitude >= uint64_t{1} << 53
                              : !std::isfinite(number.value);
      text_.assign(quoted ? 1 : 0, '"');
      AppendElement(dtype_, &bytes[i], text_);
      if (quoted) text_ += '"';
      Advance();
      TD_RETURN_IF_ERROR(out_.Write(text_));
    }
    return absl::OkStatus();
  }

  absl::Status Close() override { return out_.Write(std::string(shape_.size(), ']') + "}"); }
  absl::Status Finish() override { return out_.Write(named_ ? "\n}\n" : "\n"); }

 private:
  // Adds what comes between this element and the next, if there is one. A row has a line.
  void Advance() {
    size_t axis = shape_.size();
    for (; axis > 0 && ++index_[axis - 1] == shape_[axis - 1]; --axis) index_[axis - 1] = 0;
    if (axis == 0) return;
    const size_t ended = shape_.size() - axis;
    text_.append(ended, ']').append(ended == 0 ? ", " : ",\n  ").append(ended, '[');
  }

  bool named_ = false;
  std::string_view before_ = "\n";
  DType dtype_ = DType::kFloat32;
  Shape shape_;
  Shape index_;
  std::string text_;
};

class Csv final : public Encoder {
 public:
  Csv(OutputFile& out, char delimiter) : Encoder(out), delimiter_(delimiter) {}

  absl::Status Open(const TensorEntry& tensor) override {
    if (tensor.shape.size() > 2 || NumElements(tensor.shape) == 0) {
      return Invalid("a table has at most two axes and at least one element, but the shape is ",
                     FormatDims(tensor.shape), "; write .npy or .json");
    }
    dtype_ = tensor.dtype;
    width_ = tensor.shape.size() == 2 ? tensor.shape[1] : 1;
    return absl::OkStatus();
  }

  absl::Status Put(std::string_view bytes) override {
    for (size_t i = 0; i < bytes.size(); i += SizeOf(dtype_)) {
      text_.clear();
      AppendElement(dtype_, &bytes[i], text_);
      if (++column_ == width_) column_ = 0;
      text_ += column_ == 0 ? '\n' : delimiter_;
      TD_RETURN_IF_ERROR(out_.Write(text_));
    }
    return absl::OkStatus();
  }

 private:
  char delimiter_;
  DType dtype_ = DType::kFloat32;
  int64_t width_ = 1;
  int64_t column_ = 0;
  std::string text_;
};

}  // namespace

std::unique_ptr<Encoder> JsonEncoder(OutputFile& out) { return std::make_unique<Json>(out); }

std::unique_ptr<Encoder> CsvEncoder(OutputFile& out, char delimiter) {
  return std::make_unique<Csv>(out, delimiter);
}

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (static_cast<uint8_t>(c) < ' ') {
      absl::StrAppendFormat(&json, "\\u%04x", c);
    } else {
      json.append(c == '"' || c == '\\' ? 1 : 0, '\\').push_back(c);
    }
  }
  return json + "\"";
}

}  // namespace tensord::files
