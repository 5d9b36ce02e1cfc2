// Command vnctl runs and debugs the virtual machines of a node.
package main

import (
	"os"

	"github.com/virtnode/virtnode/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
