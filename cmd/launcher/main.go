// Command launcher runs one VM inside its jail. Only the handler starts it.
package main

import (
	"fmt"
	"os"

	"github.com/virtnode/virtnode/internal/launcher"
)

func main() {
	if err := launcher.Run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "launcher:", err)
		os.Exit(1)
	}
}
