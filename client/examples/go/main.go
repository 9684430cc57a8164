// A run, a resident lookup and a stream against the tensord server at the given address.
// docs/languages.md says how to generate the stubs.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"reflect"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/structpb"

	pb "example.com/tensord/v1"
)

const chunkSize = 1 << 20

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: go run . HOST:PORT")
	}
	// From gRPC 1.63 on, NewClient with insecure.NewCredentials() is the newer spelling.
	conn, err := grpc.Dial(os.Args[1], grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	client := pb.NewTensorServiceClient(conn)
	for _, step := range []func(context.Context, pb.TensorServiceClient) error{run, lookup, stream} {
		if err := step(ctx, client); err != nil {
			log.Fatal(err)
		}
	}
}

// run sends a tensor to one operator.
func run(ctx context.Context, client pb.TensorServiceClient) error {
	reply, err := client.Run(ctx, &pb.RunRequest{
		Op:     "scale",
		Inputs: []*pb.Tensor{{Dtype: "float32", Shape: []int64{2, 2}, Data: pack([]float32{1, 2, 3, 4})}},
		Attrs:  map[string]*structpb.Value{"scale": structpb.NewNumberValue(0.5)},
	})
	if err != nil {
		return err
	}
	return show("run", reply.Outputs[0], []float32{0.5, 1, 1.5, 2})
}

// lookup keeps a table on the server, and reads two of its rows.
func lookup(ctx context.Context, client pb.TensorServiceClient) error {
	put, err := client.PutTensor(ctx)
	if err != nil {
		return err
	}
	table := &pb.Tensor{
		Name: "go/table", Dtype: "float32", Shape: []int64{3, 2}, Data: pack([]float32{1, 2, 3, 4, 5, 6}),
	}
	// Send gives io.EOF once the call has ended; the reason comes with the reply.
	if err := put.Send(&pb.PutTensorRequest{Tensor: table}); err != nil && err != io.EOF {
		return err
	}
	if _, err := put.CloseAndRecv(); err != nil {
		return err
	}
	reply, err := client.Run(ctx, &pb.RunRequest{
		Op:      "lookup_table",
		Inputs:  []*pb.Tensor{{Ref: table.Name}, {Dtype: "int64", Shape: []int64{2}, Data: pack([]int64{2, 0})}},
		Release: []string{table.Name},
	})
	if err != nil {
		return err
	}
	return show("lookup", reply.Outputs[0], []float32{5, 6, 1, 2})
}

// stream doubles a tensor that is larger than gRPC lets a message be.
func stream(ctx context.Context, client pb.TensorServiceClient) error {
	x, want := make([]float32, 1<<21), make([]float32, 1<<21)
	for i := range x {
		x[i], want[i] = float32(i), float32(2*i)
	}
	call, err := client.RunStream(ctx)
	if err != nil {
		return err
	}
	// A client reads while it writes. Whatever stops Send also comes out of Recv.
	go func() {
		defer call.CloseSend()
		err := call.Send(&pb.RunStreamRequest{StopOnError: true, Runs: []*pb.RunRequest{{
			Op:     "scale",
			Inputs: []*pb.Tensor{{Dtype: "float32", Shape: []int64{int64(len(x))}, Chunked: true}},
			Attrs:  map[string]*structpb.Value{"scale": structpb.NewNumberValue(2)},
		}}})
		for rest := bytes.NewBuffer(pack(x)); err == nil && rest.Len() > 0; {
			err = call.Send(&pb.RunStreamRequest{Chunk: rest.Next(chunkSize)})
		}
	}()

	var data []byte
	for {
		reply, err := call.Recv()
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
		// A small result comes in its data, and a large one in the chunks after it.
		for _, result := range reply.Results {
			data = append(data, result.Outputs[0].Data...)
		}
		data = append(data, reply.Chunk...)
	}
	y := unpack(data)
	if !reflect.DeepEqual(y, want) {
		return fmt.Errorf("stream: the %d elements are not twice the input", len(y))
	}
	fmt.Printf("stream: %d elements, the last %.0f\n", len(y), y[len(y)-1])
	return nil
}

func show(what string, tensor *pb.Tensor, want []float32) error {
	got := unpack(tensor.Data)
	if !reflect.DeepEqual(got, want) {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	fmt.Printf("%s: %s %v %v\n", what, tensor.Dtype, tensor.Shape, got)
	return nil
}

func pack[T float32 | int64](elements []T) []byte {
	var data bytes.Buffer
	_ = binary.Write(&data, binary.LittleEndian, elements) // Cannot fail for these types.
	return data.Bytes()
}

func unpack(data []byte) []float32 {
	elements := make([]float32, len(data)/4)
	for i := range elements {
		elements[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return elements
}
