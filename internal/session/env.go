package session

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/redact"
)

// exported is how setup left its environment, less what is secret.
type exported struct {
	Set      map[string]string `json:"set,omitempty"`
	Unset    []string          `json:"unset,omitempty"`
	Withheld []string          `json:"withheld,omitempty"` // names of secrets, and of values that held one
}

// workerCounts tell programs that would count the host's processors how many they may use.
var workerCounts = []string{"OMP_NUM_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT", "CARGO_BUILD_JOBS", "RAYON_NUM_THREADS"}

// javaOptions is a list, so the gateway's option goes before the image's or the user's, and replaces none.
const javaOptions = "JAVA_TOOL_OPTIONS"

// environment returns the variables of a phase's commands, however they are
// started. Nothing of the server's own environment is among them.
func environment(rec *record, phase api.Phase, egress map[string]string) map[string]string {
	env := map[string]string{"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
	for _, name := range workerCounts {
		env[name] = strconv.Itoa(int(math.Ceil(rec.Plan.Limits.CPUs)))
	}
	maps.Copy(env, parseEnv(rec.Image.Env))
	env["HOME"], env["USER"], env["LOGNAME"] = api.HomeDir, api.UserName, api.UserName
	for name, value := range egress {
		if name != javaOptions {
			env[name] = value
		}
	}

	planned, path := rec.Plan.Env, rec.Plan.Path
	if phase == api.PhaseSetup {
		planned, path = rec.Plan.Setup.Env, rec.Plan.Setup.Path
	}
	maps.Copy(env, planned)
	env["PATH"] = strings.Join(append(slices.Clip(path), env["PATH"]), ":")

	maps.Copy(env, rec.Exported.Set)
	for _, name := range rec.Exported.Unset {
		delete(env, name)
	}
	if trust := egress[javaOptions]; !strings.Contains(env[javaOptions], trust) {
		env[javaOptions] = strings.TrimSpace(trust + " " + env[javaOptions])
	}
	return env
}

func parseEnv(assignments []string) map[string]string {
	env := make(map[string]string, len(assignments))
	for _, assignment := range assignments {
		if name, value, ok := strings.Cut(assignment, "="); ok && name != "" {
			env[name] = value
		}
	}
	return env
}

// shellVariables describe setup's shell itself, and mean nothing to another.
var shellVariables = []string{"_", "PWD", "OLDPWD", "SHLVL", "SHELLOPTS", "BASHOPTS"}

// exports compares the environment that setup was given, before its secrets were
// added, with the one that it ended with. tainted names the variables that were
// dropped for holding a secret.
func exports(before, after map[string]string, secretNames []string, masker *redact.Masker) (e exported, tainted []string) {
	e.Set = map[string]string{}
	for name, value := range after {
		old, had := before[name]
		switch {
		case had && old == value, slices.Contains(shellVariables, name), slices.Contains(secretNames, name):
		case masker.Contains(name + "=" + value):
			tainted = append(tainted, masker.String(name))
		default:
			e.Set[name] = value
		}
	}
	for name := range before {
		if _, kept := after[name]; !kept && isShellName(name) && !slices.Contains(shellVariables, name) {
			e.Unset = append(e.Unset, name)
		}
	}
	slices.Sort(tainted)
	e.Withheld = slices.Sorted(slices.Values(slices.Concat(secretNames, tainted)))
	return e, tainted
}

// isShellName reports whether a shell can hold a variable. Some shells silently drop the others.
func isShellName(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	})
}
