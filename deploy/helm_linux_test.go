package deploy_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/guest/pod"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/testenv"
)

const chart = "helm/airlock"

// providers are those that a server knows, whichever it offers.
var providers = []string{"native", "docker", "kubernetes", "e2b", "daytona"}

// everyValue sets each value that becomes a setting.
const everyValue = `
image: {repository: registry.test/airlock, tag: v9}
images: ["python:3.*", "node:22"]
defaultImage: node:22
waive: [pids]
settings: |
  [pool]
  max_running = 7
server: {tlsSecret: certificate}
sandboxes:
  namespace: boxes
  runtimeClass: gvisor
  storageClass: fast
  nodeSelector: {pool: agents, zone: a}
  tolerations: ["agents=yes:NoSchedule", spot]
  pullSecrets: [first, second]
  requestPercent: 50
  warmPods: 3
  quota: {pods: 100}
`

func render(t *testing.T, values string) (string, error) {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, "helm"), "template", "team", chart, "--namespace", "team", "--values", "-")
	cmd.Env, cmd.Stdin = []string{"HOME=" + t.TempDir()}, strings.NewReader(values)
	printed, err := cmd.CombinedOutput()
	return string(printed), err
}

type probe struct {
	Get struct{ Path string } `yaml:"httpGet"`
}

type container struct {
	Env   []struct{ Name, Value string }
	Ports []struct {
		Number int `yaml:"containerPort"`
	}
	Startup   probe `yaml:"startupProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

// serverOf returns the server's container and its settings file.
func serverOf(t *testing.T, manifests string) (server container, settings string) {
	t.Helper()
	for objects := yaml.NewDecoder(strings.NewReader(manifests)); ; {
		var object struct {
			Data map[string]string
			Spec struct {
				Template struct {
					Spec struct{ Containers []container }
				}
			}
		}
		err := objects.Decode(&object)
		if errors.Is(err, io.EOF) {
			return server, settings
		}
		testenv.Check(t, err)
		if settings += object.Data["config.toml"]; len(object.Spec.Template.Spec.Containers) > 0 {
			server = object.Spec.Template.Spec.Containers[0]
		}
	}
}

func TestChartValuesBecomeSettings(t *testing.T) {
	manifests, err := render(t, everyValue)
	if err != nil {
		t.Fatalf("%v\n%s", err, manifests)
	}
	server, text := serverOf(t, manifests)
	variables, file := map[string]string{}, filepath.Join(t.TempDir(), "config.toml")
	for _, variable := range server.Env {
		variables[variable.Name] = variable.Value
	}
	testenv.Check(t, os.WriteFile(file, []byte(text), 0o600))
	got, err := config.Load(config.HomeAt(t.TempDir()), config.Options{Shared: true, File: file, LookupEnv: func(name string) (string, bool) {
		value, ok := variables[name]
		if delete(variables, name); !ok && strings.HasPrefix(name, "AIRLOCK_KUBERNETES_") {
			t.Errorf("no value of the chart sets %s", name)
		}
		return value, ok
	}})
	testenv.Check(t, err)
	testenv.Same(t, []string{"AIRLOCK_HOME"}, slices.Collect(maps.Keys(variables))) // all others were read
	_, err = plan.New(&got, providers)
	testenv.Check(t, err)

	want := config.Default(true)
	want.Listen, want.TLSCert, want.TLSKey = fmt.Sprint(":", server.Ports[0].Number), "/tls/tls.crt", "/tls/tls.key"
	want.Providers, want.DefaultProvider = []string{"kubernetes"}, "kubernetes"
	want.Images, want.DefaultImage, want.Waive = []string{"python:3.*", "node:22"}, "node:22", []string{"pids"}
	want.Pool.MaxRunning = 7
	k := &want.Kubernetes
	k.Namespace, k.GuestImage, k.PullSecrets = "boxes", "registry.test/airlock:v9", []string{"first", "second"}
	k.RuntimeClass, k.StorageClass, k.RequestPercent, k.WarmPods = "gvisor", "fast", 50, 3
	k.NodeSelector, k.Tolerations = []string{"pool=agents", "zone=a"}, []string{"agents=yes:NoSchedule", "spot"}
	testenv.Same(t, want, got)

	for _, p := range []probe{server.Startup, server.Liveness, server.Readiness} {
		if !strings.Contains(fileText(t, "../docs/openapi.json"), `"`+p.Get.Path+`": {`) {
			t.Errorf("a probe asks for %q, which is no route", p.Get.Path)
		}
	}
	testenv.Same(t, 2, strings.Count(manifests, fmt.Sprintf("ports: [{port: %d}]", pod.CanaryPort)))
}

func TestChartsDefaultImageIsOneThatItAllows(t *testing.T) {
	manifests, err := render(t, "{waive: [pids], images: ['python:3.13', 'node:*']}")
	if want := `{name: AIRLOCK_DEFAULT_IMAGE, value: "python:3.13"}`; err != nil || !strings.Contains(manifests, want) {
		t.Errorf("%v; want %s in\n%s", err, want, manifests)
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	for values, want := range map[string]string{
		"{}":                               "podPidsLimit",
		"{waive: [pids], warmPods: 1}":     "warmPods",
		"{waive: [pids], images: ['a,b']}": "images",
		"{waive: [pids], images: ['python:3.*']}":         "defaultImage",
		"{waive: [pids], sandboxes: {requestPercent: 0}}": "requestPercent",
		"{waive: [pids], sandboxes: {namespace: team}}":   "the release's own",
	} {
		if printed, err := render(t, values); err == nil || !strings.Contains(printed, want) {
			t.Errorf("%s: got %v, want it refused with %q\n%s", values, err, want, printed)
		}
	}
}

func TestEveryValueHasASchemaAndADescription(t *testing.T) {
	type schema struct{ Properties map[string]schema }
	var root schema
	var defaults yaml.Node
	testenv.Check(t, yaml.Unmarshal([]byte(fileText(t, chart+"/values.schema.json")), &root))
	testenv.Check(t, yaml.Unmarshal([]byte(fileText(t, chart+"/values.yaml")), &defaults))
	delete(root.Properties, "global") // Helm's own
	page := fileText(t, "../docs/kubernetes.md")

	var walk func(path string, s schema, values yaml.Node)
	walk = func(path string, s schema, values yaml.Node) {
		if len(s.Properties) == 0 {
			if !strings.Contains(page, "`"+path[1:]+"`") {
				t.Errorf("docs/kubernetes.md lacks the value %s", path[1:])
			}
			return
		}
		var children map[string]yaml.Node
		testenv.Check(t, values.Decode(&children))
		testenv.Same(t, slices.Sorted(maps.Keys(s.Properties)), slices.Sorted(maps.Keys(children)))
		for key, child := range children {
			walk(path+"."+key, s.Properties[key], child)
		}
	}
	walk("", root, defaults)
}

func TestDeploymentFilesAgreeWithTheSettings(t *testing.T) {
	reference := []byte(fileText(t, "../docs/settings.md"))
	_, port, _ := strings.Cut(config.Default(true).Listen, ":")
	for path, wanted := range map[string][]string{
		"Dockerfile":                      {"AIRLOCK_LISTEN=0.0.0.0:" + port + "\n", "EXPOSE " + port + "\n"},
		"compose.yaml":                    {":" + port + ":" + port + "\n"},
		"example.env":                     nil,
		chart + "/templates/_helpers.tpl": {`AIRLOCK_LISTEN: ":` + port + `"`},
		chart + "/values.yaml":            {"port: " + port + "\n", fmt.Sprintf("requestPercent: %d\n", config.Default(true).Kubernetes.RequestPercent)},
	} {
		text := fileText(t, path)
		for _, want := range wanted {
			if !strings.Contains(text, want) {
				t.Errorf("%s lacks %q", path, want)
			}
		}
		for _, variable := range regexp.MustCompile(`AIRLOCK_\w+`).FindAllString(text, -1) {
			if !bytes.Contains(reference, []byte("`"+variable+"`")) {
				t.Errorf("%s sets %s, which docs/settings.md does not list", path, variable)
			}
		}
	}
	for _, match := range regexp.MustCompile(`\$\{(\w+)`).FindAllStringSubmatch(fileText(t, "compose.yaml"), -1) {
		if !strings.Contains(fileText(t, "example.env"), "\n"+match[1]+"=") {
			t.Errorf("compose.yaml needs %s, which example.env lacks", match[1])
		}
	}
}
