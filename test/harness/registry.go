package harness

import (
	"io"
	"log"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	imagev1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Registry serves an empty image registry on the host's loopback link, and returns its address.
func (h *Host) Registry() string {
	return h.Serve("127.0.0.1:0", registry.New(registry.Logger(log.New(io.Discard, "", 0))))
}

// Push puts an image into a registry of the host.
func (h *Host) Push(reference string, image imagev1.Image) {
	h.T.Helper()
	Check(h.T, remote.Write(Must(name.ParseReference(reference))(h.T), image, remote.WithTransport(h.Transport())))
}

// PushGuest puts the test guest into a new registry, and returns its reference.
func (h *Host) PushGuest() string {
	h.T.Helper()
	index := Must(layout.ImageIndexFromPath(filepath.Join(GuestDir(), "image")))(h.T)
	reference := h.Registry() + "/guests/test:1"
	h.Push(reference, Must(index.Image(Must(index.IndexManifest())(h.T).Manifests[0].Digest))(h.T))
	return reference
}
