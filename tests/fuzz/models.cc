// The targets run, onnx and safetensors.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "formats/files/io.h"
#include "formats/onnx/import.h"
#include "formats/safetensors.h"
#include "kernels/tensor/element.h"
#include "server/models/tensor_file.h"
#include "server/rpc/service.h"
#include "tensord/v1/tensor_service.pb.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/message.h"
#include "tests/fuzz/server.h"

namespace tensord::fuzz {
namespace {

Exchange Ask(std::string_view method, std::string message) {
  Exchange exchange{.method = &FindMethod(absl::StrCat("tensord.v1.TensorService.", method)),
                    .messages = {std::move(message)},
                    .in_slices = true};
  Server::Get().Call({&exchange, 1});
  return exchange;
}

// Whether it succeeds. Each output must then have the bytes that its dtype and shape call for.
bool Run(std::string request) {
  const Exchange exchange = Ask("Run", std::move(request));
  v1::RunResponse response;
  if (!exchange.status.ok() || !response.ParseFromString(exchange.last_reply)) return false;
  for (const v1::Tensor& output : response.outputs()) {
    const std::optional<DType> dtype = ParseDType(output.dtype());
    const Dims shape(output.shape().data(), output.shape().size());
    if (!dtype || !CheckedByteSize(*dtype, shape).ok() ||
        (!output.data().empty() && output.data().size() != ByteSize(*dtype, shape))) {
      Finding(absl::StrCat("an output is ", output.dtype(), FormatDims(shape), " in ",
                           output.data().size(), " bytes"));
    }
  }
  return true;
}

bool RunRequest(std::string_view input) {
  const bool accepted = Run(std::string(input));
  Server::Get().Reset();
  return accepted;
}

// Small numbers, which are mostly valid as indices, sizes and masks.
void MakeUp(const v1::TensorInfo& wanted, v1::Tensor& tensor) {
  constexpr size_t kMostElements = 1 << 14;
  const DType dtype = ParseDType(wanted.dtype()).value_or(DType::kFloat32);
  tensor.set_name(wanted.name());
  tensor.set_dtype(DTypeName(dtype));
  size_t elements = 1;
  for (const int64_t size : wanted.shape()) {
    tensor.add_shape(size < 0 ? 2 : size);
    elements = SaturatingMul(elements, size < 0 ? 2 : size);
  }
  std::string bytes;
  VisitDType(dtype, [&]<typename T>(T) {
    bytes = files::Pack(ConvertElement<T>(1), ConvertElement<T>(0), ConvertElement<T>(1));
  });
  const size_t size = std::min(elements, kMostElements) * SizeOf(dtype);
  while (bytes.size() < size) bytes += bytes;
  tensor.set_data(std::string_view(bytes).substr(0, size));
}

// The model folder's way, which reads an outline first. Any external data is the model itself.
void ImportFromFile(std::string_view input) {
  const Scheduler::Parts& parts = Server::Get().service().scheduler.parts();
  const InputFile file = InputFile::Open(AsFile(input, "onnx")).value();
  const auto open = [&](std::string_view) -> absl::StatusOr<const InputFile*> { return &file; };
  const auto go_on = [] { return absl::OkStatus(); };
  ProgramSource source;
  source.memory = Allowance(parts.admission.TryAdmit(0).value());
  CheckRefusal(onnx::Import({file, open, go_on}, parts.plans.registry(),
                            parts.plans.options().max_nodes, source));
}

bool RunOnnx(std::string_view input) {
  // The size chooses the rest, so that an input is a model that other tools open.
  if (input.size() % 4 == 0) ImportFromFile(input);
  v1::LoadProgramRequest load;
  load.set_name("model");
  load.set_onnx(input);
  if (input.size() % 8 == 1) load.set_precision("float16");
  if (input.size() % 8 == 2) load.set_max_batch(4);
  const Exchange exchange = Ask("LoadProgram", load.SerializeAsString());
  v1::LoadProgramResponse loaded;
  bool accepted = exchange.status.ok() && loaded.ParseFromString(exchange.last_reply);
  if (accepted) {
    v1::RunRequest run;
    run.set_program("model");
    run.set_encoding("data");
    for (const v1::TensorInfo& wanted : loaded.program().inputs()) {
      if (!wanted.has_default()) MakeUp(wanted, *run.add_inputs());
    }
    accepted = Run(run.SerializeAsString());
  }
  Server::Get().Reset();
  return accepted;
}

// What the server has stored must be what tensorctl reads.
void CompareReaders(const files::TensorFile& file, const std::vector<Store::Listing>& stored) {
  if (file.names().size() != stored.size()) Finding("the readers count different tensors");
  for (const Store::Listing& listing : stored) {
    const Tensor& tensor = listing.resident->tensor();
    const Contents contents{
        tensor.dtype, tensor.shape,
        std::string(reinterpret_cast<const char*>(tensor.data()), tensor.bytes())};
    if (ReadBothWays(file, listing.name.substr(listing.name.find('/') + 1)) != contents) {
      Finding(absl::StrCat("the readers differ on ", Quote(listing.name)));
    }
  }
}

bool RunSafetensors(std::string_view input) {
  Service& service = Server::Get().service();
  const std::string path = AsFile(input, "safetensors");
  const absl::StatusOr<files::TensorFile> file = files::TensorFile::Open(path);
  CheckRefusal(file.status());
  const Caller caller;
  Footprint footprint;
  TensorFile served(service.scheduler, caller, "file");
  absl::Status status = served.Read(path, footprint);
  if (status.ok()) status = served.Publish(nullptr);
  CheckRefusal(status);
  if (status.ok()) {
    const auto stored = service.store().List(caller.scope, "", "", SIZE_MAX);
    // Only tensorctl minds a file without tensors, or takes one for another format.
    if (file.ok() && file->format() == files::Format::kSafetensors) CompareReaders(*file, stored);
    served.Withdraw();
  }
  return status.ok();
}

// A file whose entries agree with each other, which changed text seldom does.
std::string MakeSafetensors(size_t most_data, Dice& dice) {
  std::string header = "{";
  size_t end = 0;
  for (size_t left = 1 + dice.Below(3); left-- > 0;) {
    const DType dtype = dice.Pick(kAllDTypes);
    Shape shape(dice.OneIn(16) ? dice.Below(20) : dice.Below(3), 1);
    size_t bytes = SizeOf(dtype);
    for (int64_t& size : shape) {
      if (shape.size() < 3 || dice.OneIn(8)) size = dice.OneIn(3) ? dice.Integer(0) : dice.Below(5);
      bytes *= size;  // It may wrap round, as it would in a careless reader.
    }
    absl::StrAppend(&header, "\"t", left, R"(":{"dtype":")", SafetensorsDTypeName(dtype),
                    R"(","shape":[)", absl::StrJoin(shape, ","), R"(],"data_offsets":[)", end, ",",
                    end + bytes, left == 0 ? "]}}" : "]},");
    end += bytes;
  }
  header.append(dice.Below(8), ' ');
  return absl::StrCat(files::Pack(uint64_t{header.size()}), header,
                      std::string(end <= most_data ? end : 0, static_cast<char>(dice.Below(3))));
}

// Mostly changes the header, and then makes the lengths agree with it.
void MutateSafetensors(std::string& input, std::string_view other, Dice& dice) {
  constexpr size_t kHeaderAt = 8;
  constexpr size_t kMostData = 66000;
  if (dice.OneIn(4)) {
    input = MakeSafetensors(kMostData, dice);
    return;
  }
  if (input.size() < kHeaderAt || dice.OneIn(8)) return MutateText(input, other, dice);
  std::string header = input.substr(kHeaderAt, files::Load<uint64_t>(input.data()));
  std::string data = input.substr(kHeaderAt + header.size());
  MutateText(header, other.substr(0, 256), dice);
  if (const size_t comma = header.rfind(','); comma != std::string::npos && dice.OneIn(2)) {
    const size_t last_offset = std::strtoull(&header[comma + 1], nullptr, 10);
    if (last_offset <= kMostData) data.resize(last_offset);
  }
  input = absl::StrCat(files::Pack(uint64_t{header.size()}), header, data);
}

}  // namespace

Target RunTarget() {
  return {RunRequest, [](std::string& input, std::string_view other, Dice& dice) {
            MutateMessage(*v1::RunRequest::descriptor(), input, other, dice);
          }};
}

Target OnnxTarget() {
  return {RunOnnx, [](std::string& input, std::string_view other, Dice& dice) {
            MutateMessage(MessageType("tensord.onnx.v1.Model"), input, other, dice);
          }};
}

Target SafetensorsTarget() {
  return {[](std::string_view input) {
            const bool accepted = RunSafetensors(input);
            Server::Get().Reset();
            return accepted;
          },
          MutateSafetensors};
}

}  // namespace tensord::fuzz
