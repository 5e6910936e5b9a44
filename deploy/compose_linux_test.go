package deploy_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func fileText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestExampleEnvHoldsRealSettings(t *testing.T) {
	variables := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^#?(AIRLOCK_\w+)=(.*)$`).FindAllStringSubmatch(fileText(t, "example.env"), -1) {
		variables[match[1]] = match[2]
	}
	settings, err := config.Load(config.HomeAt(t.TempDir()), config.Options{Shared: true, LookupEnv: func(name string) (string, bool) {
		value, ok := variables[name]
		delete(variables, name)
		return value, ok
	}})
	if err == nil {
		_, err = plan.New(&settings, providers)
	}
	if err != nil || len(variables) > 0 || settings.DefaultProvider != "docker" {
		t.Errorf("got %v; variables that the server does not read: %v", err, variables)
	}
}

func TestDockerfileHasTheModulesGo(t *testing.T) {
	release := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(fileText(t, "../go.mod"))[1]
	if !strings.Contains(fileText(t, "Dockerfile"), " golang:"+release+" ") {
		t.Errorf("the Dockerfile does not build with Go %s", release)
	}
}

// The Dockerfile's first stage needs a registry, so this checkout's programs stand in for it.
func TestComposeServiceRunsSandboxes(t *testing.T) {
	engine, context := dockertest.New(t), t.TempDir()
	run := func(program string, args ...string) string {
		t.Helper()
		cmd := exec.Command(testenv.Program(t, program), args...)
		cmd.Env = append(os.Environ(), "DOCKER_HOST="+engine.Host, "DOCKER_BUILDKIT=0")
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s %q: %v\n%s%s", program, args, err, output, &stderr)
		}
		return strings.TrimSpace(string(output))
	}
	run("install", "-d", context+"/root-fs/tmp", context+"/state")
	run("install", "-D", "-t", context+"/root-fs/usr/bin", testenv.Airlock(t), testenv.Guest(t))
	_, last, _ := strings.Cut(fileText(t, "Dockerfile"), "\nFROM scratch\n")
	if err := os.WriteFile(filepath.Join(context, "Dockerfile"), []byte("FROM scratch AS build\nCOPY . /\nFROM scratch\n"+last), 0o644); err != nil {
		t.Fatal(err)
	}
	run("docker", "build", "--network", "none", "--tag", "server", context)
	run("docker", "load", "--input", strings.TrimPrefix(imagetest.Busybox(t), "docker-archive:"))
	run("docker", "tag", "localhost/airlock-test", "debian:stable-slim")

	var compose struct {
		Services map[string]struct {
			Ports, Volumes, Tmpfs []string
			CapDrop               []string `yaml:"cap_drop"`
			SecurityOpt           []string `yaml:"security_opt"`
			ReadOnly              bool     `yaml:"read_only"`
		}
	}
	if err := yaml.Unmarshal([]byte(fileText(t, "compose.yaml")), &compose); err != nil {
		t.Fatal(err)
	}
	service, socket := compose.Services["airlock"], strings.TrimPrefix(engine.Host, "unix://")
	info, err := os.Stat(socket)
	if err != nil {
		t.Fatal(err)
	}
	service.Volumes[1] = strings.Replace(service.Volumes[1], "/var/run/docker.sock", socket, 1)
	args := []string{
		"run", "--detach", "--name", "server", "--network", "none", "--env-file", "example.env",
		fmt.Sprint("--read-only=", service.ReadOnly), fmt.Sprint("--group-add=", info.Sys().(*syscall.Stat_t).Gid),
	}
	for flag, values := range map[string][]string{"--volume": service.Volumes, "--tmpfs": service.Tmpfs, "--cap-drop": service.CapDrop, "--security-opt": service.SecurityOpt} {
		for _, value := range values {
			args = append(args, flag, value)
		}
	}
	run("docker", append(args, "server")...)
	testenv.Eventually(t, "the server to listen", func() bool {
		log, _ := exec.Command("docker", "--host", engine.Host, "logs", "server").CombinedOutput()
		return bytes.Contains(log, []byte("listening on"))
	})

	airlock := func(args ...string) string {
		return run("docker", append([]string{"exec", "server", "airlock"}, args...)...)
	}
	published := service.Ports[0][strings.LastIndex(service.Ports[0], ":"):]
	airlock("remote", "add", "team", "http://127.0.0.1"+published, "--token", airlock("token", "create", "--user", "developer"))
	if got := airlock("--remote", "team", "run", "--rm", "--empty", "--setup", "echo built >file", "--", "cat", "file"); got != "built" {
		t.Errorf("the sandbox printed %q", got)
	}
}
