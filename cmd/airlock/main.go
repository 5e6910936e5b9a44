// Airlock runs an AI agent's commands in hardened Linux sandboxes.
package main

import (
	"os"

	"github.com/airlock-run/airlock/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
