// Package agent talks to qemu-guest-agent.
//
// An agent may be absent, old, silent or hostile, so every call ends with its
// context and every reply has a size limit. A [Channel] carries commands over the
// guest's port, and a [Client] gives them types over any [Transport].
package agent

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"
)

// ErrReplyTooLarge means that the agent sent more than the call allowed.
var ErrReplyTooLarge = errors.New("the guest agent's reply is too large")

const (
	// delimiter is never valid JSON. It resets the agent's parser, and precedes its reply to a sync.
	delimiter = 0xFF
	// maxStaleBytes is above the largest reply that an abandoned call can leave behind.
	maxStaleBytes = 64 << 20
	maxSyncReply  = 256
)

// Transport sends one JSON command and writes the reply, of at most limit bytes.
// With a nil reply it does not wait for one.
type Transport func(ctx context.Context, command []byte, limit int64, reply io.Writer) error

// Channel is the host's end of the agent's port. It runs one call at a time.
type Channel struct {
	toGuest, fromGuest *os.File

	turn chan struct{} // held during a call; guards the fields below
	// inStep means that the next line from the guest answers the next command.
	inStep bool
	reader *bufio.Reader
}

// NewChannel returns a Channel over two pipes.
func NewChannel(toGuest, fromGuest *os.File) *Channel {
	return &Channel{toGuest: toGuest, fromGuest: fromGuest, turn: make(chan struct{}, 1), reader: bufio.NewReader(fromGuest)}
}

// Call is a Transport.
func (c *Channel) Call(ctx context.Context, command []byte, limit int64, reply io.Writer) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return fmt.Errorf("the guest agent is busy: %w", context.Cause(ctx))
	}
	c.setDeadline(time.Time{})
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		c.setDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	err := c.exchange(command, limit, reply)
	if !stop() {
		<-interrupted // or it could cut the next call short
	}
	c.inStep = err == nil && reply != nil && c.reader.Buffered() == 0
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the guest agent did not answer: %w", context.Cause(ctx))
	}
	return err
}

func (c *Channel) setDeadline(deadline time.Time) {
	_ = c.toGuest.SetWriteDeadline(deadline)
	_ = c.fromGuest.SetReadDeadline(deadline)
}

func (c *Channel) exchange(command []byte, limit int64, reply io.Writer) error {
	if !c.inStep {
		if err := c.synchronize(); err != nil {
			return err
		}
	}
	if _, err := c.toGuest.Write(append(command, '\n')); err != nil || reply == nil {
		return err
	}
	return c.copyThrough('\n', limit, reply)
}

// synchronize discards whatever earlier calls, or an earlier launcher, left in either direction.
func (c *Channel) synchronize() error {
	id := rand.Int64N(1 << 52)
	request := fmt.Appendf([]byte{delimiter}, `{"execute":"guest-sync-delimited","arguments":{"id":%d}}`+"\n", id)
	if _, err := c.toGuest.Write(request); err != nil {
		return err
	}
	stale := &counter{}
	for {
		if err := c.copyThrough(delimiter, maxStaleBytes-stale.bytes, stale); err != nil {
			return err
		}
		var line bytes.Buffer
		err := c.copyThrough('\n', maxSyncReply, &line)
		if err != nil && !errors.Is(err, ErrReplyTooLarge) {
			return err
		}
		var answer struct{ Return int64 }
		// A delimiter begins a reply anew, also in the middle of one that was cut short.
		last := line.Bytes()[bytes.LastIndexByte(line.Bytes(), delimiter)+1:]
		if json.Unmarshal(last, &answer) == nil && answer.Return == id {
			return nil
		}
		stale.bytes += maxSyncReply
	}
}

// copyThrough copies up to and including the next end byte.
func (c *Channel) copyThrough(end byte, limit int64, w io.Writer) error {
	for {
		piece, err := c.reader.ReadSlice(end)
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		if limit -= int64(len(piece)); limit < 0 {
			return ErrReplyTooLarge
		}
		if _, writeErr := w.Write(piece); writeErr != nil || err == nil {
			return writeErr
		}
	}
}

type counter struct{ bytes int64 }

func (c *counter) Write(data []byte) (int, error) {
	c.bytes += int64(len(data))
	return len(data), nil
}
