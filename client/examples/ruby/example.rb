# frozen_string_literal: true

# A run, a resident lookup and a stream against the tensord server at the given address.
# docs/languages.md says how to generate the stubs.

require "google/protobuf/well_known_types"
require "tensord/v1/tensor_service_services_pb"

V1 = Tensord::V1
CHUNK_SIZE = 1 << 20
FLOAT32 = "e*" # Little-endian, for pack and unpack.
INT64 = "q<*"

def scale(tensor, factor)
  attrs = { "scale" => Google::Protobuf::Value.new(number_value: factor) }
  V1::RunRequest.new(op: "scale", inputs: [tensor], attrs: attrs)
end

def show(what, tensor, want)
  got = tensor.data.unpack(FLOAT32)
  abort "#{what}: got #{got}, want #{want}" unless got == want
  puts "#{what}: #{tensor.dtype} #{tensor.shape.to_a} #{got}"
end

# Sends a tensor to one operator.
def run(client)
  x = V1::Tensor.new(dtype: "float32", shape: [2, 2], data: [1, 2, 3, 4].pack(FLOAT32))
  show("run", client.run(scale(x, 0.5)).outputs.first, [0.5, 1, 1.5, 2])
end

# Keeps a table on the server, and reads two of its rows.
def lookup(client)
  name = "ruby/table"
  table = V1::Tensor.new(name: name, dtype: "float32", shape: [3, 2], data: [*1..6].pack(FLOAT32))
  client.put_tensor([V1::PutTensorRequest.new(tensor: table)])

  ids = V1::Tensor.new(dtype: "int64", shape: [2], data: [2, 0].pack(INT64))
  inputs = [V1::Tensor.new(ref: name), ids]
  reply = client.run(V1::RunRequest.new(op: "lookup_table", inputs: inputs, release: [name]))
  show("lookup", reply.outputs.first, [5, 6, 1, 2])
end

# Doubles a tensor that is larger than gRPC lets a message be.
def stream(client)
  x = [*0...(1 << 21)]
  requests = Enumerator.new do |out|
    header = V1::Tensor.new(dtype: "float32", shape: [x.size], chunked: true)
    out << V1::RunStreamRequest.new(runs: [scale(header, 2)], stop_on_error: true)
    x.each_slice(CHUNK_SIZE / 4) { |part| out << V1::RunStreamRequest.new(chunk: part.pack(FLOAT32)) }
  end

  # A small result comes in its data, and a large one in the chunks after it.
  data = String.new
  client.run_stream(requests) do |reply|
    reply.results.each { |result| data << result.outputs.first.data }
    data << reply.chunk
  end
  y = data.unpack(FLOAT32)
  abort "stream: the result is not twice the input" unless y == x.map { |value| 2.0 * value }
  puts "stream: #{y.size} elements, the last #{y.last.to_i}"
end

abort "usage: ruby -Ilib example.rb HOST:PORT" unless ARGV.size == 1
client = V1::TensorService::Stub.new(ARGV.first, :this_channel_is_insecure, timeout: 60)
run(client)
lookup(client)
stream(client)
