#include "formats/files/writer.h"

#include <algorithm>

#include "formats/files/encoder.h"
#include "formats/files/npy.h"
#include "formats/files/safetensors_header.h"
#include "kernels/tensor/error.h"

namespace tensord::files {
namespace {

class Npy final : public Encoder {
 public:
  using Encoder::Encoder;

  absl::Status Open(const TensorEntry& tensor) override {
    return out_.Write(NpyHeader(tensor.dtype, tensor.shape));
  }
};

class Safetensors final : public Encoder {
 public:
  using Encoder::Encoder;

  absl::Status Start(const std::vector<TensorEntry>& tensors) override {
    for (const TensorEntry& tensor : tensors) {
      if (tensor.name == kSafetensorsMetadata) {
        return Invalid("the name __metadata__ is the format's own");
      }
    }
    return out_.Write(SafetensorsHeader(tensors, {}, /*alignment=*/8));
  }
};

absl::Status CheckEntries(Format format, std::vector<TensorEntry>& tensors) {
  if (tensors.empty()) return Invalid("there is no tensor to write");
  if (tensors.size() > 1 && !HoldsSeveral(format)) {
    return Invalid(".", FormatName(format), " holds one tensor, but there are ", tensors.size(),
                   "; .npz, .safetensors and .json hold several");
  }
  std::vector<std::string_view> names;
  for (TensorEntry& tensor : tensors) {
    TD_RETURN_IF_ERROR(CheckedByteSize(tensor.dtype, tensor.shape).status());
    if (tensor.name.empty()) tensor.name = absl::StrCat("arr_", names.size());
    if (!IsUtf8(tensor.name)) return Invalid("the name ", Show(tensor.name), " is not UTF-8");
    names.push_back(tensor.name);
  }
  std::ranges::sort(names);
  const auto twice = std::ranges::adjacent_find(names);
  if (twice != names.end()) return Invalid("two tensors would be named ", Quote(*twice));
  return absl::OkStatus();
}

class Writer final : public TensorWriter {
 public:
  absl::Status Open(const std::string& path, const WriteOptions& options) {
    label_ = path == "-" ? "standard output" : Printable(path);
    return Step([&] {
      TD_RETURN_IF_ERROR(out_.Open(path));
      const std::optional<Format> format = options.format ? options.format : FormatOfPath(path);
      if (!format && !out_.is_stream()) {
        return Invalid("its extension names no format; end it in .npy, .npz, .safetensors, .json, ",
                       ".csv or .tsv, or give --format");
      }
      format_ = format.value_or(Format::kJson);
      if (options.compress && format_ != Format::kNpz) {
        return Invalid("--compress is for .npz only");
      }
      switch (format_) {
        case Format::kNpy: encoder_ = std::make_unique<Npy>(out_); break;
        case Format::kNpz: encoder_ = NpzEncoder(out_, options.compress); break;
        case Format::kSafetensors: encoder_ = std::make_unique<Safetensors>(out_); break;
        case Format::kJson: encoder_ = JsonEncoder(out_); break;
        case Format::kCsv: encoder_ = CsvEncoder(out_, ','); break;
        case Format::kTsv: encoder_ = CsvEncoder(out_, '\t'); break;
      }
      return absl::OkStatus();
    });
  }

  Format format() const override { return format_; }

  absl::Status Begin(std::vector<TensorEntry> tensors) override {
    return Step([&] {
      if (!tensors_.empty()) return absl::InternalError("it was begun twice");
      TD_RETURN_IF_ERROR(CheckEntries(format_, tensors));
      tensors_ = std::move(tensors);
      TD_RETURN_IF_ERROR(encoder_->Start(tensors_));
      return OpenNext();
    });
  }

  absl::Status Write(std::string_view bytes) override {
    return Step([&] {
      while (!bytes.empty()) {
        if (left_ == 0) return absl::InternalError("more bytes came than its tensors take");
        const std::string_view piece = bytes.substr(0, left_);
        TD_RETURN_IF_ERROR(PutElements(piece, SizeOf(tensors_[opened_ - 1].dtype)));
        bytes.remove_prefix(piece.size());
        left_ -= piece.size();
        if (left_ > 0) break;
        TD_RETURN_IF_ERROR(encoder_->Close());
        TD_RETURN_IF_ERROR(OpenNext());
      }
      return absl::OkStatus();
    });
  }

  absl::Status Commit() override {
    TD_RETURN_IF_ERROR(Step([&] {
      if (tensors_.empty() || left_ > 0) return absl::InternalError("not all its bytes came");
      TD_RETURN_IF_ERROR(encoder_->Finish());
      return out_.Commit();
    }));
    status_ = Within(label_, absl::InternalError("it was already committed"));
    return absl::OkStatus();
  }

 private:
  // After one failure nothing more is done, so that no later call can commit half a file.
  absl::Status Step(absl::FunctionRef<absl::Status()> step) {
    if (status_.ok()) status_ = Within(label_, step());
    return status_;
  }

  // Goes on to the next tensor that has elements, if any.
  absl::Status OpenNext() {
    while (opened_ < tensors_.size()) {
      const TensorEntry& tensor = tensors_[opened_++];
      TD_RETURN_IF_ERROR(encoder_->Open(tensor));
      left_ = ByteSize(tensor.dtype, tensor.shape);
      if (left_ > 0) break;
      TD_RETURN_IF_ERROR(encoder_->Close());
    }
    return absl::OkStatus();
  }

  absl::Status PutElements(std::string_view bytes, size_t size) {
    if (!split_.empty()) {
      const std::string_view rest = bytes.substr(0, size - split_.size());
      split_ += rest;
      bytes.remove_prefix(rest.size());
      if (split_.size() < size) return absl::OkStatus();
      TD_RETURN_IF_ERROR(encoder_->Put(split_));
    }
    const size_t whole = bytes.size() - bytes.size() % size;
    split_ = bytes.substr(whole);
    return encoder_->Put(bytes.substr(0, whole));
  }

  std::string label_;
  Format format_ = Format::kJson;
  OutputFile out_;
  std::unique_ptr<Encoder> encoder_;
  std::vector<TensorEntry> tensors_;
  size_t opened_ = 0;
  size_t left_ = 0;    // Of the last one opened.
  std::string split_;  // The beginning of the element that a call ended within.
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TensorWriter>> TensorWriter::Create(const std::string& path,
                                                                   const WriteOptions& options) {
  auto writer = std::make_unique<Writer>();
  TD_RETURN_IF_ERROR(writer->Open(path, options));
  return writer;
}

}  // namespace tensord::files
