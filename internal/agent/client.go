package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

const (
	// DefaultTimeout bounds each command that has no longer limit of its own.
	DefaultTimeout = 10 * time.Second
	// defaultLimit holds the filesystems or interfaces of a guest with a thousand containers.
	defaultLimit = 1 << 20
	// maxErrorText keeps a guest from filling logs and statuses.
	maxErrorText = 512
)

// Client runs typed commands.
type Client struct{ Transport Transport }

// Error is a failure that the agent reported.
type Error struct {
	Class       string `json:"class"`
	Description string `json:"desc"`
}

func (e *Error) Error() string { return "guest agent: " + Clip(e.Description, maxErrorText) }

// Refused reports whether the agent itself answered with an error, and so is still there.
func Refused(err error) bool {
	_, refused := errors.AsType[*Error](err)
	return refused
}

// command is one call with arguments A and result R.
type command[A, R any] struct {
	name    string
	limit   int64
	timeout time.Duration
}

// none stands for no arguments, and for an empty result.
type none struct{}

func (c command[A, R]) encode(arguments A) ([]byte, error) {
	return json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments A      `json:"arguments,omitzero"`
	}{c.name, arguments})
}

func (c command[A, R]) run(ctx context.Context, client Client, arguments A) (result R, err error) {
	request, err := c.encode(arguments)
	if err != nil {
		return result, err
	}
	ctx, cancel := context.WithTimeout(ctx, max(c.timeout, DefaultTimeout))
	defer cancel()
	var reply bytes.Buffer
	if err := client.Transport(ctx, request, max(c.limit, defaultLimit), &reply); err != nil {
		return result, err
	}
	return decode[R](c.name, reply.Bytes())
}

func decode[R any](name string, reply []byte) (result R, err error) {
	var envelope struct {
		Return *R     `json:"return"`
		Error  *Error `json:"error"`
	}
	switch err := json.Unmarshal(reply, &envelope); {
	case err != nil:
		return result, fmt.Errorf("the guest agent's reply to %s is malformed: %s", name, Clip(err.Error(), maxErrorText))
	case envelope.Error != nil:
		return result, envelope.Error
	case envelope.Return == nil:
		return result, fmt.Errorf("the guest agent's reply to %s has no result", name)
	}
	return *envelope.Return, nil
}

// Clip cuts a guest's text to at most limit characters.
func Clip(text string, limit int) string {
	for i := range text {
		if limit--; limit < 0 {
			return text[:i]
		}
	}
	return text
}
