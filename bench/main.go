//go:build linux

// Bench measures Airlock beside its peers, on this machine and in one run.
//
//	go run ./bench [-run REGEXP] [-chart FILE.svg] [-list]
//
// A peer that is not installed, or that needs root, is left out with a note.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
)

// measures run in this order.
var measures = []measure{
	{"create", measureCreate},
	{"exec", measureExec},
	{"run", measureRun},
	{"stdout", measureStdout},
	{"cli", measureCommandLine},
	{"mcp", measureMCP},
	{"gateway", measureGateway},
	{"wake", measureWake},
	{"burst", measureBurst},
	{"idle", measureIdle},
	{"tree", measureTree},
	{"cache", measureCache},
	{"growth", measureGrowth},
	{"turns", measureTurns},
	{"console", measureConsole},
	{"e2b", measureE2B},
	{"image", measureImage},
	{"docker", measureDockerProvider},
	{"kubernetes", measureKubernetes},
}

// measure is a group of comparisons that share their preparation.
type measure struct {
	name string
	run  func(*rig)
}

func main() {
	pattern := flag.String("run", "", "run only the measures whose names match")
	chartFile := flag.String("chart", "", "draw the ratios that have targets in this SVG file")
	list := flag.Bool("list", false, "list the measures")
	flag.Parse()
	if *list {
		for _, m := range measures {
			fmt.Println(m.name)
		}
		return
	}
	if err := run(*pattern, *chartFile); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(pattern, chartFile string) error {
	chosen, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	r := &rig{ctx: ctx, shared: new(cleanups)}
	defer r.shared.run()
	if err := attempt(r.prepare); err != nil {
		return err
	}
	printHeading()
	failed := 0
	for _, m := range measures {
		if !chosen.MatchString(m.name) || ctx.Err() != nil {
			continue
		}
		r.own = new(cleanups)
		if err := attempt(func() { m.run(r) }); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", m.name, err)
			failed++
		}
		r.own.run()
	}
	if failed > 0 {
		return fmt.Errorf("%d measures could not be taken", failed)
	}
	if chartFile == "" || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return os.WriteFile(chartFile, []byte(chart(r.outcomes)), 0o644)
}

// failure abandons a measure. A benchmark has nothing to do with an error but report it.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func attempt(work func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}

// cleanups run last first, and each even if another fails.
type cleanups []func()

func (c *cleanups) add(cleanup func()) { *c = append(*c, cleanup) }

func (c *cleanups) run() {
	for _, cleanup := range slices.Backward(*c) {
		if err := attempt(cleanup); err != nil {
			fmt.Fprintln(os.Stderr, "clean up:", err)
		}
	}
	*c = nil
}
