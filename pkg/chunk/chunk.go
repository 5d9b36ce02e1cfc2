// Package chunk lets byte streams travel as the messages of a gRPC stream.
package chunk

import (
	"errors"
	"io"
	"slices"
)

// Size is the most data in one message.
const Size = 256 << 10

// Writer is an io.Writer that sends what it is given in pieces of at most Size. It must not keep them.
// A stream's Send has encoded its message when it returns; only tracing and stats handlers look at it later.
type Writer func(data []byte) error

func (send Writer) Write(data []byte) (int, error) {
	written := 0
	for piece := range slices.Chunk(data, Size) {
		if err := send(piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// Message is a stream message that carries data.
type Message interface{ GetData() []byte }

// Reader reads the data of the messages that a stream receives.
type Reader[M Message] struct {
	receive func() (M, error)
	rest    []byte
}

// NewReader returns a Reader that yields first, and then what receive returns.
func NewReader[M Message](first []byte, receive func() (M, error)) *Reader[M] {
	return &Reader[M]{receive: receive, rest: first}
}

func (r *Reader[M]) Read(buffer []byte) (int, error) {
	for len(r.rest) == 0 {
		message, err := r.receive()
		if err != nil {
			return 0, err
		}
		r.rest = message.GetData()
	}
	n := copy(buffer, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Copy writes the data of each received message to w, until the stream ends.
func Copy[M Message](w io.Writer, receive func() (M, error)) error {
	for {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := w.Write(message.GetData()); err != nil {
			return err
		}
	}
}

// Pump is io.Copy with a buffer of a whole message.
func Pump(w io.Writer, r io.Reader) error {
	// The wrappers hide ReadFrom and WriteTo, which would bring small buffers of their own.
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{r}, make([]byte, Size))
	return err
}

// WriterAt is Writer for data that has an offset.
func WriterAt(send func(offset int64, data []byte) error) func(offset int64, data []byte) error {
	return func(offset int64, data []byte) error {
		_, err := Writer(func(piece []byte) error {
			defer func() { offset += int64(len(piece)) }()
			return send(offset, piece)
		}).Write(data)
		return err
	}
}
