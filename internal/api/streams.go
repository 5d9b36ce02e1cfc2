package api

import (
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// MaxOpenStreams bounds the streaming calls of a listener, over all its connections.
// It is below the limit of one connection, so that other calls still get through.
const MaxOpenStreams = 2048

func limitStreams() grpc.StreamServerInterceptor {
	open := semaphore.NewWeighted(MaxOpenStreams)
	return func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if !open.TryAcquire(1) {
			return status.Errorf(codes.ResourceExhausted, "the handler has its limit of %d open streams", MaxOpenStreams)
		}
		defer open.Release(1)
		return handle(service, stream)
	}
}
