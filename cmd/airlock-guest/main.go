//go:build linux

// Command airlock-guest runs inside a sandbox and serves the Airlock server's
// calls. Providers start it; people do not.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/boot"
	"github.com/airlock-run/airlock/internal/guest/daemon"
	"github.com/airlock-run/airlock/internal/guest/machine"
	"github.com/airlock-run/airlock/internal/guest/pod"
	"github.com/airlock-run/airlock/internal/guest/sudo"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

const exitOwnError = 125

func main() {
	if sudo.IsCalled() {
		os.Exit(sudo.Main())
	}
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "airlock-guest:", fault.Describe(err))
		os.Exit(exitOwnError)
	}
}

func run(args []string) error {
	commands := map[string]func(args []string) error{
		"serve":         serve,
		boot.Command:    boot.Main,
		pod.Command:     pod.Main,
		machine.Command: machine.Main,
		"relay":         relay,
		"version":       version,
	}
	if len(args) == 0 || commands[args[0]] == nil {
		return fault.New(fault.Invalid, "expected one of %s", strings.Join(slices.Sorted(maps.Keys(commands)), ", ")).
			Fix("use the airlock command, which starts this program inside sandboxes")
	}
	return commands[args[0]](args[1:])
}

func serve(args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	address := flags.String("listen", "", "unix:PATH, unix:@NAME or tcp:HOST:PORT")
	verifier := flags.String("verifier", "", "the SHA-256 of the server's token, in hexadecimal")
	stdio := flags.Bool("stdio", false, "take the first connection from standard input and output")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *verifier == "" || flags.NArg() > 0 {
		return fault.New(fault.Invalid, "usage: serve [--stdio] --listen ADDRESS --verifier HASH")
	}
	listener, err := daemon.Listen(*address)
	if err == nil && *stdio {
		listener, err = daemon.WithStdio(listener)
	}
	if err != nil {
		return err
	}
	return daemon.Run(daemon.Options{Listener: listener, Verifier: *verifier})
}

func relay(args []string) error {
	if len(args) != 1 {
		return fault.New(fault.Invalid, "usage: relay ADDRESS")
	}
	return daemon.Relay(args[0], os.Stdin, os.Stdout)
}

func version([]string) error {
	_, err := fmt.Println("airlock-guest protocol", wire.Protocol)
	return err
}
