// Package faultpoint lets a test fail or kill the handler at any of its steps. It does so only in a build with the tag faultpoints.
//
// Steps are marked where all of a kind pass: writes of records, calls to launchers and peers, and the ends of jobs.
// A test needs no list of them, so it also reaches those that are added later.
package faultpoint

import (
	"context"
	"path"

	"google.golang.org/grpc"
)

// Step runs a step, unless it is to fail. The handler may be killed after it.
func Step(name string, step func() error) error {
	if err := fail(name); err != nil {
		return err
	}
	defer Passed(name)
	return step()
}

// Calls makes each unary call on a connection a Step.
func Calls(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return Step("call "+path.Base(method), func() error { return invoke(ctx, method, request, response, conn, options...) })
}
