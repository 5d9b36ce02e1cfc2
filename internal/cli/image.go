package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/virtnode/virtnode/proto/virtnode/node/v1"
)

func (a *app) imageCommand() *cobra.Command {
	return group("image", "Manage the cache of container images", a.imageListCommand(), a.imagePullCommand(), a.imagePruneCommand())
}

// shortDigest is enough of a digest to tell images apart.
func shortDigest(digest string) string { return fmt.Sprintf("%.19s", digest) }

func (a *app) imageListCommand() *cobra.Command {
	var output *format
	command := a.command("list", "List the cached images", func(ctx context.Context, _ []string) error {
		response, err := a.client.Storage.ListImages(ctx, &nodev1.ListImagesRequest{})
		if err != nil {
			return err
		}
		if output.structured() {
			return output.printMessage(a.out, response)
		}
		t := newTable(a.out, "IMAGE", "DIGEST", "ON DISK", "LAST USED", "USED BY")
		for _, image := range response.Images {
			t.row(strings.Join(image.References, ","), shortDigest(image.Digest), size(image.AllocatedBytes), age(image.LastUsed), strings.Join(image.UsedBy, ","))
		}
		return t.flush()
	})
	output = addFormat(command)
	return command
}

func (a *app) imagePullCommand() *cobra.Command {
	var authFile *string
	command := a.command("pull REFERENCE", "Bring an image into the cache ahead of a start", func(ctx context.Context, args []string) (err error) {
		request := &nodev1.PullImageRequest{Namespace: a.namespace(), Reference: args[0]}
		if *authFile != "" {
			if request.DockerConfigJson, err = os.ReadFile(*authFile); err != nil {
				return err
			}
		}
		digest, err := a.pullImage(ctx, request)
		if err == nil {
			fmt.Fprintln(a.out, "pulled", safe(args[0]), "as", safe(digest))
		}
		return err
	})
	command.Example = "  vnctl image pull quay.io/containerdisks/debian:12"
	authFile = command.Flags().String("auth-file", "", "a Docker config.json `FILE` with the registry's login; the image is then cached for this namespace only")
	return command
}

func (a *app) pullImage(ctx context.Context, request *nodev1.PullImageRequest) (digest string, err error) {
	stream, err := a.client.Storage.PullImage(ctx, request)
	if err != nil {
		return "", err
	}
	filling := &fillProgress{app: a}
	defer filling.clear()
	for {
		response, err := stream.Recv()
		if err != nil || response.Digest != "" {
			return response.GetDigest(), err
		}
		filling.show(&nodev1.Vm{Progress: []*nodev1.VolumeProgress{{Volume: "the cache", DoneBytes: response.DoneBytes, TotalBytes: response.TotalBytes}}})
	}
}

func (a *app) imagePruneCommand() *cobra.Command {
	return a.command("prune", "Remove the images that no VM uses", func(ctx context.Context, _ []string) error {
		response, err := a.client.Storage.PruneImages(ctx, &nodev1.PruneImagesRequest{})
		if err != nil {
			return err
		}
		var freed int64
		for _, image := range response.Removed {
			freed += image.AllocatedBytes
			fmt.Fprintln(a.out, "removed", safe(strings.Join(image.References, ",")), safe(shortDigest(image.Digest)))
		}
		fmt.Fprintln(a.out, "freed", size(freed))
		return nil
	})
}
