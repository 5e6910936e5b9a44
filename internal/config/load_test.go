package config

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

func load(t *testing.T, text string, env map[string]string) (Config, error) {
	t.Helper()
	home := HomeAt(t.TempDir())
	if err := os.WriteFile(home.ConfigFile(), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(home, Options{Shared: true, LookupEnv: func(name string) (string, bool) {
		value, ok := env[name]
		return value, ok
	}})
}

func TestEnvironmentOverridesFileOverridesDefaults(t *testing.T) {
	config, err := load(t, "\ufeffimages = ['a']\r\n[pool]\r\nidle = '5 S'\r\nmax_running = 3\r\n[profiles.big.limits]\r\nmemory = '8 GiB'\r\n",
		map[string]string{"AIRLOCK_PROVIDERS": "native, docker", "AIRLOCK_MAX_RUNNING": "7"})
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(config.Providers, []string{"native", "docker"}) || !slices.Equal(config.Images, []string{"a"}) {
		t.Errorf("allowlists are %q and %q", config.Providers, config.Images)
	}
	if config.Pool.MaxRunning != 7 || config.Pool.Idle.Std() != 5*time.Second || config.Pool.Grace != Default(true).Pool.Grace {
		t.Errorf("pool is %+v", config.Pool)
	}
	big, err := config.Profile("big")
	if err != nil || big.Limits.Memory != 8<<30 || big.Limits.Pids != 1024 {
		t.Errorf("profile is %+v, %v", big.Limits, err)
	}
}

func TestAStringOfSeveralLinesIsTheSameWithCRLF(t *testing.T) {
	var file struct{ Script string }
	if err := DecodeTOML("f", []byte("script = '''\r\none\r\ntwo'''\r\n"), &file); err != nil || file.Script != "one\ntwo" {
		t.Errorf("got %q, %v", file.Script, err)
	}
}

func TestEmptyAllowlistIsNotAnUnsetOne(t *testing.T) {
	config, err := load(t, "images = []", map[string]string{"AIRLOCK_PROVIDERS": ""})
	if err != nil {
		t.Fatal(err)
	}
	for _, list := range [][]string{config.Providers, config.Images} {
		if list == nil || len(list) != 0 {
			t.Errorf("got %#v, want an empty list", list)
		}
	}
}

func TestBadSettingsNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		"\n[pool]\nidel = '5s'":          "config.toml:3: unknown key pool.idel",
		"[retention]\ndisk_cap = 'lots'": `"lots" is not a size`,
		"[pool]\nidle = 600":             `"600" is not a duration; write a number and a unit`,
		"[pool]\nidle = '1d'":            `config.toml:2: pool.idle: "1d" is not a duration`,
		"listen = ":                      "config.toml:1",
	} {
		_, err := load(t, text, nil)
		if !fault.Is(err, fault.Invalid) || !strings.Contains(fault.Describe(err), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
