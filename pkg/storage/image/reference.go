package image

import (
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/virtnode/virtnode/pkg/storage/internal/errs"
)

const layoutPrefix = "oci:"

// Reference names an image in a registry, or in an OCI layout as oci:PATH[:TAG][@DIGEST].
type Reference struct {
	// Repository is a registry's host and path, or oci: and a directory.
	Repository string
	// Tag is empty when there is a Digest, and for the only image of a layout.
	Tag    string
	Digest string
}

// ParseReference reads a reference. As for a pod, the registry defaults to Docker Hub and the tag to latest.
func ParseReference(text string) (Reference, error) {
	// A registry on a host named oci has a port where a layout has its path.
	if path, ok := strings.CutPrefix(text, layoutPrefix); ok && strings.IndexAny(path, "0123456789") != 0 {
		return parseLayout(path)
	}
	parsed, err := name.ParseReference(text)
	if err != nil {
		return Reference{}, errs.Invalid("not an image reference: expected [REGISTRY/]NAME[:TAG][@DIGEST] or oci:PATH[:TAG]")
	}
	if digest, ok := parsed.(name.Digest); ok {
		return Reference{Repository: parsed.Context().Name(), Digest: digest.DigestStr()}, nil
	}
	return Reference{Repository: parsed.Context().Name(), Tag: parsed.Identifier()}, nil
}

func parseLayout(path string) (Reference, error) {
	var ref Reference
	if before, digest, found := strings.CutLast(path, "@"); found && !strings.Contains(digest, "/") {
		path, ref.Digest = before, digest
		if _, err := ociv1.NewHash(ref.Digest); err != nil {
			return Reference{}, errs.Invalid("invalid digest: %w", err)
		}
	}
	if !strings.HasPrefix(path, "/") {
		return Reference{}, errs.Invalid("the path after oci: must be absolute")
	}
	parent, base, _ := strings.CutLast(path, "/")
	directory, tag, _ := strings.Cut(base, ":")
	if ref.Digest == "" {
		ref.Tag = tag
	}
	ref.Repository = layoutPrefix + parent + "/" + directory
	return ref, nil
}

// Layout returns the directory of an oci: reference.
func (r Reference) Layout() (path string, ok bool) {
	path, ok = strings.CutPrefix(r.Repository, layoutPrefix)
	return path, ok && strings.HasPrefix(path, "/")
}

func (r Reference) String() string {
	switch {
	case r.Digest != "":
		return r.Repository + "@" + r.Digest
	case r.Tag != "":
		return r.Repository + ":" + r.Tag
	}
	return r.Repository
}
