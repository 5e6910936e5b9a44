package cli

import (
	"maps"
	"math"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project"
)

// requestFlags are the flags of every command that makes a session.
type requestFlags struct {
	name, dir, repo              string
	empty, noCache, noRepoConfig bool

	settings                       project.Settings // what flags fill in directly
	env, envFiles, hosts, services []string         // what must be parsed first

	modelRoutes []string
	modelTools  []string
	budget      float64

	agent    string                         // a command to bring in, if the caller has it and the sandbox can
	complete func(*api.CreateRequest) error // if set, has the last word before the project is copied
}

func (f *requestFlags) register(cmd *cobra.Command) {
	flags, s := cmd.Flags(), &f.settings
	flags.SortFlags = false
	flags.StringVar(&f.name, "name", "", "call the session `NAME`")
	flags.StringVar(&f.dir, "dir", "", "copy in the project at `DIR` (default .)")
	flags.BoolVar(&f.empty, "empty", false, "start with an empty workspace")
	flags.StringVar(&f.repo, "repo", "", "clone `URL@REF` as the workspace")
	flags.StringVar(&s.Workdir, "workdir", "", "use the image's `DIR` as the workspace")

	flags.StringArrayVar(&s.Setup.Commands, "setup", nil, "run the shell `CMD` first, with the network and the secrets (repeatable)")
	flags.BoolVar(&s.Setup.Root, "setup-root", false, "run setup as root inside a user namespace")
	flags.StringArrayVar(&s.Setup.Inputs, "setup-input", nil, "show setup only the files that match `GLOB`, and cache it on those")
	flags.Func("setup-timeout", "end setup after `DURATION` (default 10m)", textFlag(s.Setup.Timeout.UnmarshalText))
	flags.BoolVar(&f.noCache, "no-cache", false, "run setup even if its result is cached")
	flags.StringArrayVar(&f.services, "service", nil, "keep the daemon `CMD` running in the agent phase")

	flags.StringArrayVar(&s.Setup.Secrets, "secret", nil, "give setup your variable `NAME`, masked")
	flags.StringArrayVar(&s.Setup.SecretFiles, "secret-file", nil, "give setup a file of yours, as `SRC:DST`")
	flags.StringArrayVar(&s.Agent.Credentials, "credential", nil, "let the session use, but not read, your variable at one host, as `NAME@HOST`")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, as `NAME=VALUE`; NAME alone passes yours on")
	flags.StringArrayVar(&f.envFiles, "env-file", nil, "set the variables in `FILE`")

	flags.StringVar(&s.Image, "image", "", "use `IMAGE`: host, a registry reference, an OCI layout or a saved archive")
	flags.StringVar(&s.Provider, "provider", "", "run on the provider `NAME`")
	flags.StringVar(&s.Profile, "profile", "", "start from the server's profile `NAME`")
	flags.StringArrayVar(&s.Tools, "tool", nil, "bring in the command `NAME` from your PATH")
	flags.StringArrayVar(&s.Mounts, "mount", nil, "show `PATH` read-only, at the same place")

	flags.StringSliceVar(&s.Agent.Allow, "allow", nil, "let the agent phase reach `HOST[:PORT]`")
	flags.StringSliceVar(&s.Setup.Allow, "setup-allow", nil, "let setup reach `HOST[:PORT]`")
	flags.StringSliceVar(&s.Agent.Deny, "deny", nil, "deny `HOST[:PORT]` in both phases, whatever allows it")
	flags.StringArrayVar(&f.hosts, "add-host", nil, "resolve a name, as `NAME:IP`; this allows nothing")
	flags.StringArrayVar(&f.modelRoutes, "model-route", nil, "let the agent phase call a model with your key, as `PROTOCOL[@URL]`: anthropic or openai")
	flags.StringSliceVar(&f.modelTools, "model-tool", nil, "let the model's provider run `TOOL`, such as web_search")
	flags.Func("budget", "refuse model calls once they have cost `DOLLARS`", budgetFlag(&f.budget))

	flags.Func("cpus", "limit the sandbox to `N` CPUs (default 2)", limitFlag(&s.Limits.CPUs, func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }))
	flags.Func("memory", "limit memory to `SIZE` (default 4g)", limitFlag(&s.Limits.Memory, api.ParseSize))
	flags.Func("pids", "limit processes and threads to `N` (default 1024)", limitFlag(&s.Limits.Pids, strconv.Atoi))
	flags.Func("disk", "limit written files to `SIZE` (default 10g)", limitFlag(&s.Limits.Disk, api.ParseSize))
	flags.BoolVar(&f.noRepoConfig, "no-repo-config", false, "ignore the project's airlock.toml")
}

func textFlag(unmarshal func([]byte) error) func(string) error {
	return func(text string) error { return unmarshal([]byte(text)) }
}

// isPositive is false of NaN and infinity.
func isPositive(number float64) bool { return number > 0 && !math.IsInf(number, 1) }

// limitFlag refuses zero, which means "no limit" to Docker and would mean the default here.
func limitFlag[T float64 | int | api.Size](limit *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		if *limit, err = parse(text); fault.HintOf(err) != "" {
			return err
		}
		if err != nil || !isPositive(float64(*limit)) {
			return fault.New(fault.Invalid, "a limit is a positive number").Fix("give one that is large enough; a limit cannot be turned off")
		}
		return nil
	}
}

// budgetFlag refuses zero, which to the server is no budget at all.
func budgetFlag(budget *float64) func(string) error {
	return func(text string) (err error) {
		if *budget, err = strconv.ParseFloat(text, 64); err != nil || !isPositive(*budget) {
			return fault.New(fault.Invalid, "a budget is a positive number").Fix("give a number of US dollars, such as 5")
		}
		return nil
	}
}

// parse returns the settings that the flags ask for.
func (f *requestFlags) parse() (project.Settings, error) {
	s := f.settings
	if f.empty && (f.dir != "" || f.repo != "") || f.dir != "" && f.repo != "" {
		return s, fault.New(fault.Invalid, "--dir, --empty and --repo each choose the workspace").Fix("pass only one of them")
	}
	if len(f.modelTools) > 0 && len(f.modelRoutes) == 0 && f.agent == "" {
		return s, fault.New(fault.Invalid, "--model-tool is for a model route, and there is none").Fix("add --model-route anthropic, or openai")
	}
	s.Env, s.Hosts = map[string]string{}, map[string]string{}
	for _, path := range f.envFiles {
		env, err := project.ReadEnvFile(path)
		if err != nil {
			return s, err
		}
		maps.Copy(s.Env, env)
	}
	if err := setVariables(s.Env, f.env); err != nil {
		return s, err
	}
	for _, pair := range f.hosts {
		name, address, _ := strings.Cut(pair, ":")
		ip, err := netip.ParseAddr(strings.Trim(address, "[]"))
		if err != nil || name == "" {
			return s, fault.New(fault.Invalid, "--add-host %s is not a name and an address", pair).Fix("write NAME:IP, such as db.internal:10.0.0.5")
		}
		s.Hosts[name] = ip.String()
	}
	for _, command := range f.services {
		s.Agent.Services = append(s.Agent.Services, project.Service{Command: command})
	}
	if dir, err := os.Getwd(); err == nil {
		s.Anchor(dir)
	}
	return s, nil
}

// setVariables reads --env flags into env. A name alone takes the caller's value.
func setVariables(env map[string]string, flags []string) error {
	for _, pair := range flags {
		name, value, given := strings.Cut(pair, "=")
		if !given {
			if value, given = os.LookupEnv(name); !given {
				return fault.New(fault.Invalid, "--env %s: the variable is not set", name).Fix("export it, or write --env %s=VALUE", name)
			}
		}
		env[name] = value
	}
	return nil
}
