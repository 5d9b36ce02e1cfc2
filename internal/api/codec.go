package api

import (
	"fmt"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
)

// maxApplyFields is far above what decode accepts, so that a caller who is near that limit gets its better error.
const maxApplyFields = 1 << 16

// countingCodec counts an Apply's fields before it reads them: an empty object takes two bytes to send, and twenty times that to read.
type countingCodec struct{ encoding.CodecV2 }

func newCodec() encoding.CodecV2 { return countingCodec{encoding.GetCodecV2(protocodec.Name)} }

func (c countingCodec) Unmarshal(data mem.BufferSlice, message any) error {
	if piece, isPiece := message.(*tunnelPiece); isPiece {
		return piece.read(data)
	}
	if _, isApply := message.(*nodev1.ApplyRequest); !isApply {
		return c.CodecV2.Unmarshal(data, message)
	}
	whole := data.Materialize()
	for rest, fields := whole, 0; len(rest) > 0; fields++ {
		if fields == maxApplyFields {
			return fmt.Errorf("the request has more than %d objects", maxApplyFields)
		}
		_, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return protowire.ParseError(size)
		}
		rest = rest[size:]
	}
	return c.CodecV2.Unmarshal(mem.BufferSlice{mem.SliceBuffer(whole)}, message)
}
