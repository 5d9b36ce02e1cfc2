package api

import (
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// tunnelDataField is the number of TunnelRequest's data.
const tunnelDataField = 3

// tunnelPiece is the data of a TunnelRequest, in a buffer that the next one reuses.
// As messages, a guest's memory would all pass through the garbage collector.
type tunnelPiece struct{ buffer, data []byte }

func (p *tunnelPiece) GetData() []byte { return p.data }

func (p *tunnelPiece) read(message mem.BufferSlice) error {
	p.buffer, p.data = slices.Grow(p.buffer[:0], message.Len())[:message.Len()], nil
	message.CopyTo(p.buffer)
	for rest := p.buffer; len(rest) > 0; {
		number, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if number == tunnelDataField && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(rest)
			p.data, _ = protowire.ConsumeBytes(rest[tag:])
		}
		rest = rest[size:]
	}
	return nil
}
