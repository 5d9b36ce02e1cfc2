// Mkimage writes an OCI layout that holds one image of the given files.
//
//	mkimage DIR PATH=FILE...
package main

import (
	"archive/tar"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: mkimage DIR PATH=FILE...")
	}
	if err := writeLayout(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func writeLayout(dir string, files []string) error {
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		reader, writer := io.Pipe()
		go func() { writer.CloseWithError(archive(writer, files)) }()
		return reader, nil
	}, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendImage(image, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "latest"}))
}

func archive(w io.Writer, files []string) error {
	entries := tar.NewWriter(w)
	for _, file := range files {
		name, source, _ := strings.Cut(file, "=")
		if err := addFile(entries, name, source); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return entries.Close()
}

func addFile(entries *tar.Writer, name, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := entries.WriteHeader(&tar.Header{Name: name, Mode: 0o444, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(entries, file)
	return err
}
