import com.google.protobuf.ByteString;
import com.google.protobuf.Value;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.stub.StreamObserver;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import tensord.v1.PutTensorRequest;
import tensord.v1.PutTensorResponse;
import tensord.v1.RunRequest;
import tensord.v1.RunStreamRequest;
import tensord.v1.RunStreamResponse;
import tensord.v1.Tensor;
import tensord.v1.TensorServiceGrpc;

/**
 * A run, a resident lookup and a stream against the tensord server at the given address.
 * docs/languages.md says how to generate the stubs.
 */
public final class Example {
  private static final int CHUNK_SIZE = 1 << 20;

  private final TensorServiceGrpc.TensorServiceBlockingStub blocking;
  private final TensorServiceGrpc.TensorServiceStub async;

  private Example(ManagedChannel channel) {
    blocking = TensorServiceGrpc.newBlockingStub(channel).withDeadlineAfter(1, TimeUnit.MINUTES);
    async = TensorServiceGrpc.newStub(channel).withDeadlineAfter(1, TimeUnit.MINUTES);
  }

  public static void main(String[] args) throws InterruptedException {
    if (args.length != 1) {
      System.err.println("usage: Example HOST:PORT");
      System.exit(1);
    }
    ManagedChannel channel = ManagedChannelBuilder.forTarget(args[0]).usePlaintext().build();
    try {
      Example example = new Example(channel);
      example.run();
      example.lookup();
      example.stream();
    } finally {
      channel.shutdownNow().awaitTermination(5, TimeUnit.SECONDS);
    }
  }

  /** Sends a tensor to one operator. */
  private void run() {
    RunRequest request = scale(tensor("float32", 2, 2).setData(pack(1, 2, 3, 4)), 0.5);
    show("run", blocking.run(request).getOutputs(0), 0.5f, 1, 1.5f, 2);
  }

  /** Keeps a table on the server, and reads two of its rows. */
  private void lookup() {
    String name = "java/table";
    var table = tensor("float32", 3, 2).setName(name).setData(pack(1, 2, 3, 4, 5, 6));
    var stored = new Replies<PutTensorResponse>();
    var put = async.putTensor(stored);
    put.onNext(PutTensorRequest.newBuilder().setTensor(table).build());
    put.onCompleted();
    stored.await();

    ByteBuffer ids = littleEndian(2 * Long.BYTES).putLong(2).putLong(0).flip();
    RunRequest request =
        RunRequest.newBuilder()
            .setOp("lookup_table")
            .addInputs(Tensor.newBuilder().setRef(name))
            .addInputs(tensor("int64", 2).setData(ByteString.copyFrom(ids)))
            .addRelease(name)
            .build();
    show("lookup", blocking.run(request).getOutputs(0), 5, 6, 1, 2);
  }

  /** Doubles a tensor that is larger than gRPC lets a message be. */
  private void stream() {
    float[] x = new float[1 << 21];
    float[] want = new float[x.length];
    for (int i = 0; i < x.length; i++) {
      x[i] = i;
      want[i] = 2 * i;
    }
    var replies = new Replies<RunStreamResponse>();
    var call = async.runStream(replies);
    RunRequest run = scale(tensor("float32", x.length).setChunked(true), 2);
    call.onNext(RunStreamRequest.newBuilder().addRuns(run).setStopOnError(true).build());
    // onNext buffers without limit. For gigabytes, wait for ClientCallStreamObserver.isReady().
    ByteString sent = pack(x);
    for (int at = 0; at < sent.size(); at += CHUNK_SIZE) {
      ByteString chunk = sent.substring(at, Math.min(at + CHUNK_SIZE, sent.size()));
      call.onNext(RunStreamRequest.newBuilder().setChunk(chunk).build());
    }
    call.onCompleted();

    // A small result comes in its data, and a large one in the chunks after it.
    ByteString data = ByteString.EMPTY;
    for (RunStreamResponse reply : replies.await()) {
      for (var result : reply.getResultsList()) {
        data = data.concat(result.getOutputs(0).getData());
      }
      data = data.concat(reply.getChunk());
    }
    float[] y = unpack(data);
    if (!Arrays.equals(y, want)) {
      throw new IllegalStateException("stream: the result is not twice the input");
    }
    System.out.println("stream: " + y.length + " elements, the last " + (int) y[y.length - 1]);
  }

  private static RunRequest scale(Tensor.Builder x, double factor) {
    Value scale = Value.newBuilder().setNumberValue(factor).build();
    return RunRequest.newBuilder().setOp("scale").addInputs(x).putAttrs("scale", scale).build();
  }

  private static Tensor.Builder tensor(String dtype, long... shape) {
    Tensor.Builder tensor = Tensor.newBuilder().setDtype(dtype);
    Arrays.stream(shape).forEach(tensor::addShape);
    return tensor;
  }

  private static void show(String what, Tensor tensor, float... want) {
    float[] got = unpack(tensor.getData());
    String text = Arrays.toString(got);
    if (!Arrays.equals(got, want)) {
      throw new IllegalStateException(what + ": got " + text + ", want " + Arrays.toString(want));
    }
    System.out.printf("%s: %s %s %s%n", what, tensor.getDtype(), tensor.getShapeList(), text);
  }

  private static ByteBuffer littleEndian(int size) {
    return ByteBuffer.allocate(size).order(ByteOrder.LITTLE_ENDIAN);
  }

  private static ByteString pack(float... elements) {
    ByteBuffer data = littleEndian(elements.length * Float.BYTES);
    data.asFloatBuffer().put(elements);
    return ByteString.copyFrom(data);
  }

  private static float[] unpack(ByteString data) {
    float[] elements = new float[data.size() / Float.BYTES];
    data.asReadOnlyByteBuffer().order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().get(elements);
    return elements;
  }

  /** Gathers the replies of a call on gRPC's threads, while the caller writes. */
  private static final class Replies<T> implements StreamObserver<T> {
    private final List<T> replies = new ArrayList<>();
    private final CompletableFuture<List<T>> done = new CompletableFuture<>();

    /** Returns them once the call has ended, or throws its status. */
    List<T> await() {
      return done.join();
    }

    @Override
    public void onNext(T reply) {
      replies.add(reply);
    }

    @Override
    public void onError(Throwable error) {
      done.completeExceptionally(error);
    }

    @Override
    public void onCompleted() {
      done.complete(replies);
    }
  }
}
