package session

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	// serviceTag starts the tag of a service's process. A service does not keep a session from being idle.
	serviceTag = "service-"

	serviceReadyLimit = time.Minute
	serviceStopLimit  = 3 * time.Second
	sigterm           = 15
)

// startServices starts the plan's services in order, each once the one before is ready.
func (s *Session) startServices(ctx context.Context, b *box) error {
	_, rec := s.view()
	for i, service := range rec.Plan.Agent.Services {
		s.status("starting " + service.Command)
		process, err := b.Guest.Start(ctx, b.complete(api.Command{Argv: Shell(service.Command), Tag: serviceTag + strconv.Itoa(i+1)}))
		if err != nil {
			return err
		}
		if problem, err := awaitService(ctx, b, service, process.ID); err != nil {
			return err
		} else if problem != "" {
			return fault.New(fault.Invalid, "the service `%s` %s%s", service.Command, problem, lastOutput(ctx, b.Guest, process.ID)).
				Fix("correct its command, or give it a ready check if it listens on no socket")
		}
	}
	return nil
}

// restartServices is startServices after a wake, where a broken service must not keep users from their files.
func (s *Session) restartServices(ctx context.Context, b *box) error {
	if b.Info.Configured { // an earlier wake was cut short
		if err := b.Guest.KillAll(ctx); err != nil {
			return err
		}
	}
	err := s.startServices(ctx, b)
	if fault.Is(err, fault.Invalid) {
		s.emit(api.EventNotice, "%v", err)
		return nil
	}
	return err
}

// awaitService waits until a service is ready, and otherwise says what went wrong with it.
func awaitService(ctx context.Context, b *box, service api.Service, id string) (problem string, err error) {
	deadline := time.Now().Add(serviceReadyLimit)
	for pause := 2 * time.Millisecond; ; pause = min(pause*3/2, 200*time.Millisecond) {
		process, err := findProcess(ctx, b.Guest, id)
		if err != nil {
			return "", err
		}
		if exit := process.Exit; exit != nil && exit.Code != 0 {
			return "failed with " + describeExit(*exit), nil
		}
		if ready, err := serviceReady(ctx, b, service, process); ready || err != nil {
			return "", err
		}
		if time.Now().After(deadline) {
			return "was not ready after " + api.Duration(serviceReadyLimit).String(), nil
		}
		if err := sleep.For(ctx, pause); err != nil {
			return "", err
		}
	}
}

// earlyListeners listen before they serve. Each check fails only while its server says that it is starting.
var earlyListeners = []struct{ program, check string }{
	{"postgres", `case $(LC_ALL=C pg_isready -t 9 -h "${PGHOST:-localhost}" 2>&1) in *rejecting*) exit 1; esac`},
	{"redis-server", `case $(redis-cli ping 2>&1) in *LOADING*) exit 1; esac`},
}

func serviceReady(ctx context.Context, b *box, service api.Service, process api.Process) (bool, error) {
	if service.Ready == "" {
		for _, early := range earlyListeners {
			if strings.Contains(service.Command, early.program) {
				service.Ready = early.check
			}
		}
		if listening, err := b.Guest.Listening(ctx, process.ID); !listening || service.Ready == "" {
			return listening, err
		}
	}
	check := api.Command{Argv: Shell(service.Ready), Timeout: api.Duration(10 * time.Second), Tag: serviceTag + "check"}
	result, err := b.Guest.Exec(ctx, api.ExecRequest{Command: b.complete(check)})
	return err == nil && result.Exit.Code == 0, err
}

// findProcess takes a command that has left the guest's list to have ended well.
func findProcess(ctx context.Context, guest *link.Guest, id string) (api.Process, error) {
	processes, err := guest.Processes(ctx)
	if i := slices.IndexFunc(processes, func(p api.Process) bool { return p.ID == id }); i >= 0 {
		return processes[i], nil
	}
	return api.Process{ID: id}, err
}

// lastOutput returns the end of what a command has printed, for an error message.
func lastOutput(ctx context.Context, guest *link.Guest, id string) string {
	const length = 1 << 10
	process, _ := findProcess(ctx, guest, id)
	output, err := guest.Attach(ctx, id, max(0, process.Offset-length), false)
	if err != nil {
		return ""
	}
	defer output.Close()
	var text []byte
	for frame, err := output.Next(); err == nil && len(text) < length; frame, err = output.Next() {
		if frame.Type == api.FrameStdout || frame.Type == api.FrameStderr {
			text = append(text, frame.Payload[:min(len(frame.Payload), length)]...)
		}
	}
	if len(text) == 0 {
		return ""
	}
	return ", after printing " + strconv.Quote(strings.TrimSpace(string(text)))
}

// stopServices gives the services a moment to leave their files in order.
func stopServices(ctx context.Context, guest *link.Guest) {
	ctx, cancel := context.WithTimeout(ctx, serviceStopLimit)
	defer cancel()
	processes, _ := guest.Processes(ctx)
	for _, process := range slices.Backward(processes) {
		if process.Exit == nil && strings.HasPrefix(process.Tag, serviceTag) && guest.Signal(ctx, process.ID, sigterm) == nil {
			_, _ = guest.Wait(ctx, process.ID)
		}
	}
}

func describeExit(exit api.Exit) string {
	text := "exit code " + strconv.Itoa(exit.Code)
	if exit.Message != "" {
		text += " (" + exit.Message + ")"
	}
	return text
}
