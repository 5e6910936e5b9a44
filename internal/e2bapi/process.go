package e2bapi

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"syscall"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/session"
)

const (
	// commandTag starts the tag of each process that the SDKs started. They see no other.
	commandTag = "e2b:"
	toolTag    = "e2b-files"
	maxTag     = 1 << 10
)

func processRoutes() []route {
	const service = "process.Process/"
	return []route{
		streamRoute("start", service+"Start", startProcess),
		streamRoute("attach", service+"Connect", connectProcess),
		streamRoute("stream-input", service+"StreamInput", streamInput),
		unaryRoute("processes", service+"List", false, listProcesses),
		unaryRoute("resize", service+"Update", false, updateProcess),
		unaryRoute("input", service+"SendInput", false, sendInput),
		unaryRoute("close-input", service+"CloseStdin", false, closeStdin),
		unaryRoute("signal", service+"SendSignal", true, sendSignal),
	}
}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size api.TerminalSize `json:"size"`
}

type startRequest struct {
	Process processConfig `json:"process"`
	PTY     *terminal     `json:"pty"`
	Tag     string        `json:"tag"`
	Stdin   *bool         `json:"stdin"`
}

func startProcess(c *call, request startRequest) error {
	command, err := c.command(request)
	if err != nil {
		return err
	}
	c.entry.Detail = request.Process.Cmd
	output, err := c.sandbox.Run(c.ctx, command)
	if err != nil {
		return err
	}
	defer output.Close()
	if output.Process.Pid == 0 {
		_, err := output.Next()
		return cmp.Or(err, error(fault.New(fault.Invalid, "the command did not start: %s", output.Exit.Message)))
	}
	c.sandbox.remember(output.Process.ID, request.Process)
	err = c.relay(output)
	if output.Exit.Reason != "" {
		c.sandbox.forget(output.Process.ID)
	}
	return err
}

func (c *call) command(request startRequest) (api.Command, error) {
	user, err := c.rpcAccount()
	if err != nil {
		return api.Command{}, err
	}
	if len(request.Tag) > maxTag {
		return api.Command{}, fault.New(fault.TooLarge, "a tag is over the limit of %d bytes", maxTag)
	}
	timeout, _ := c.rpcTimeout() // beginRPC has checked it
	config := request.Process
	command := api.Command{
		Argv: append([]string{config.Cmd}, config.Args...), Env: c.sandbox.env(user),
		Dir: c.startDir(user), Root: user.name != api.UserName, Tag: commandTag + request.Tag,
		Stdin: request.Stdin == nil || *request.Stdin, Timeout: api.Duration(timeout),
	}
	if request.PTY != nil {
		command.Terminal = &request.PTY.Size
	}
	if config.Cwd != "" {
		command.Dir = user.resolve(config.Cwd)
	}
	if command.Root && config.Cwd == "" {
		if user.name == "root" {
			_ = user.files.Mkdir(c.ctx, user.home) // an image need not have it
		}
		if _, err := user.files.Stat(c.ctx, command.Dir, true); err != nil {
			command.Dir = "/"
		}
	}
	maps.Copy(command.Env, config.Envs)
	if c.sandbox.Info().Image != "host" {
		c.keepPath(&command)
	}
	if user.isOther() {
		command.Argv = append([]string{wire.SudoPath, "-E", "-u", user.name, "--"}, command.Argv...)
	}
	return command, nil
}

// env returns what E2B adds to the environment of a user's commands and code.
func (s *sandbox) env(user account) map[string]string {
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": s.ID(), "E2B_TEMPLATE_ID": s.settings().Template}
	if user.name != api.UserName {
		env["HOME"], env["USER"], env["LOGNAME"] = user.home, user.name, user.name
	}
	return env
}

// keepPath has a login shell put the session's PATH back, which many images' /etc/profile replaces.
func (c *call) keepPath(command *api.Command) {
	const restore = `[[ $PATH = *"$AIRLOCK_PATH"* ]] || PATH=$AIRLOCK_PATH:$PATH; unset AIRLOCK_PATH PROMPT_COMMAND; `
	switch argv := command.Argv; {
	case len(argv) == 4 && slices.Equal(argv[:3], []string{"/bin/bash", "-l", "-c"}):
		argv[3] = restore + argv[3]
	case slices.Equal(argv, []string{"/bin/bash", "-i", "-l"}) && command.Env["PROMPT_COMMAND"] == "":
		command.Env["PROMPT_COMMAND"] = restore
	default:
		return
	}
	command.Env["AIRLOCK_PATH"] = c.lease.Complete(*command).Env["PATH"]
}

// remember keeps a command as the SDK gave it, for listings. Past a limit, its arguments have to do.
func (s *sandbox) remember(id string, config processConfig) {
	const maxRemembered, maxSize = 256, 16 << 10
	size := len(config.Cwd) + len(strings.Join(config.Args, ""))
	for name, value := range config.Envs {
		size += len(name) + len(value)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.commands) < maxRemembered && size <= maxSize {
		s.commands[id] = config
	}
}

func (s *sandbox) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.commands, id)
}

type processEvent struct {
	Start *struct {
		Pid int `json:"pid"`
	} `json:"start,omitempty"`
	End       *endEvent `json:"end,omitempty"`
	Keepalive *none     `json:"keepalive,omitempty"`
}

type endEvent struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

type eventMessage struct {
	Event processEvent `json:"event"`
}

// relay sends a command's output, from its start event to its end.
func (c *call) relay(output *session.Output) error {
	start := processEvent{Start: &struct {
		Pid int `json:"pid"`
	}{output.Process.Pid}}
	err := c.beginStream(eventMessage{start}, eventMessage{processEvent{Keepalive: &none{}}})
	names := map[api.FrameType]string{api.FrameStdout: "stdout", api.FrameStderr: "stderr"}
	if output.Process.Terminal {
		names[api.FrameStdout] = "pty"
	}
	for message := make([]byte, frameHeader); err == nil; {
		var next api.Frame
		switch next, err = output.Next(); {
		case next.Type == api.FrameExit && output.Exit.Reason == api.TimedOut:
			return errDeadline
		case next.Type == api.FrameExit:
			return c.send(eventMessage{processEvent{End: ending(output.Exit)}}, false)
		case names[next.Type] != "":
			message = append(message[:frameHeader], `{"event":{"data":{"`+names[next.Type]+`":"`...)
			message = append(base64.StdEncoding.AppendEncode(message, next.Payload), `"}}}`...)
			err = c.push(streamType, frame(0, message), true)
		}
	}
	return err
}

func ending(exit api.Exit) *endEvent {
	end := &endEvent{ExitCode: exit.Code, Exited: true, Status: fmt.Sprint("exit status ", exit.Code)}
	if exit.Signal != 0 {
		end = &endEvent{ExitCode: -1, Status: "signal: " + syscall.Signal(exit.Signal).String()}
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
	}
	if !slices.Contains([]api.ExitReason{api.Exited, api.Signalled, api.Cancelled}, exit.Reason) {
		end.Error += ": " + exit.Message // names the limit
	}
	return end
}

// selection is the part of a request that names a process.
type selection struct {
	Process struct {
		Pid int    `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

var errEnded = fault.New(fault.NotFound, "the process has ended")

// process finds a command. With errEnded, it is returned too.
func (c *call) process(s selection) (api.Process, error) {
	processes, err := c.guest.Processes(c.ctx)
	if err != nil {
		return api.Process{}, err
	}
	for _, p := range slices.Backward(processes) {
		if tag, ours := strings.CutPrefix(p.Tag, commandTag); ours && (p.Pid == s.Process.Pid && p.Pid != 0 || tag == s.Process.Tag && tag != "") {
			if p.Exit != nil {
				return p, errEnded
			}
			return p, nil
		}
	}
	return api.Process{}, fault.New(fault.NotFound, "the process %.80s was not found", cmp.Or(s.Process.Tag, fmt.Sprint(s.Process.Pid)))
}

func connectProcess(c *call, request selection) error {
	process, err := c.process(request)
	if err != nil && !errors.Is(err, errEnded) {
		return err
	}
	output, err := c.sandbox.Attach(c.ctx, process.ID, math.MaxInt64, true)
	if err != nil {
		return err
	}
	defer output.Close()
	return c.relay(output)
}

type processInfo struct {
	Config processConfig `json:"config"`
	Pid    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
}

type processList struct {
	Processes []processInfo `json:"processes,omitempty"`
}

func listProcesses(c *call, _ none) (list processList, _ error) {
	processes, err := c.guest.Processes(c.ctx)
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	for _, p := range processes {
		tag, ours := strings.CutPrefix(p.Tag, commandTag)
		if !ours || p.Exit != nil || len(p.Argv) == 0 {
			delete(c.sandbox.commands, p.ID)
			continue
		}
		config, known := c.sandbox.commands[p.ID]
		if !known {
			config = processConfig{Cmd: p.Argv[0], Args: p.Argv[1:], Cwd: p.Dir}
		}
		list.Processes = append(list.Processes, processInfo{config, p.Pid, tag})
	}
	return list, err
}
