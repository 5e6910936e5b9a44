package kubernetes

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/pod"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

const (
	userID           = 1000 // and its group's
	mainContainer    = "sandbox"
	installContainer = "install"
	guestDir         = "/.airlock"
	guestPath        = guestDir + "/" + pod.Program

	scratchVolume = "scratch"
	claimVolume   = "volume"
	shmVolume     = "shm"

	// graceSeconds is not 0, which would have the cluster forget a pod whose processes still run.
	graceSeconds = 1
)

// helperLimits suit a pod in which only the guest runs.
var helperLimits = api.Limits{CPUs: 1, Memory: 64 << 20, Disk: 64 << 20}

// Check refuses options that could make no pod, and returns what they add to each.
func (o Options) Check() (kubeapi.PodSpec, error) {
	spec := kubeapi.PodSpec{NodeSelector: map[string]string{}}
	if o.RequestPercent < 1 || o.RequestPercent > 100 {
		return spec, fault.New(fault.Invalid, "kubernetes.request_percent is %d", o.RequestPercent).Fix("give a number from 1 to 100")
	}
	if min(o.ScheduleTimeout, o.StartTimeout, o.PolicyTimeout) <= 0 {
		return spec, fault.New(fault.Invalid, "a timeout under [kubernetes] is not positive").Fix("give a duration such as 2m")
	}
	for _, text := range o.NodeSelector {
		key, value, ok := strings.Cut(text, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return spec, fault.New(fault.Invalid, "kubernetes.node_selector holds %q", text).Fix("write KEY=VALUE")
		}
		spec.NodeSelector[key] = strings.TrimSpace(value)
	}
	for _, text := range o.Tolerations {
		taint, effect, _ := strings.Cut(strings.TrimSpace(text), ":")
		key, value, exact := strings.Cut(taint, "=")
		if key == "" || !slices.Contains([]string{"", "NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
			return spec, fault.New(fault.Invalid, "kubernetes.tolerations holds %q", text).
				Fix("write KEY[=VALUE][:EFFECT], where EFFECT is NoSchedule, PreferNoSchedule or NoExecute")
		}
		toleration := kubeapi.Toleration{Key: key, Operator: "Exists", Value: value, Effect: effect}
		if exact {
			toleration.Operator = "Equal"
		}
		spec.Tolerations = append(spec.Tolerations, toleration)
	}
	for _, name := range o.PullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, kubeapi.Named{Name: name})
	}
	return spec, nil
}

// restricted returns a pod that Pod Security's strictest level admits.
func (p *Provider) restricted(main kubeapi.Container) kubeapi.PodSpec {
	spec := p.placement
	spec.Containers = []kubeapi.Container{main}
	spec.RestartPolicy, spec.TerminationGracePeriodSeconds = "Never", graceSeconds
	spec.Hostname = rootfs.Hostname
	spec.DNSPolicy, spec.DNSConfig.Nameservers = "None", []string{"127.0.0.1"}
	spec.SecurityContext = kubeapi.PodSecurity{
		RunAsNonRoot: true, RunAsUser: userID, RunAsGroup: userID, FSGroup: userID,
		// By default each start would make every file of the workspace group-writable.
		FSGroupChangePolicy: "OnRootMismatch",
		SeccompProfile:      kubeapi.Profile{Type: "RuntimeDefault"},
		Sysctls:             []kubeapi.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}},
	}
	return spec
}

// container runs one step of the guest.
func (p *Provider) container(name, image string, limits api.Limits, program string, args ...string) kubeapi.Container {
	return kubeapi.Container{
		Name: name, Image: image, ImagePullPolicy: "IfNotPresent", WorkingDir: "/",
		Command:                  append([]string{program, pod.Command}, args...),
		Resources:                p.resources(limits),
		SecurityContext:          kubeapi.Security{ReadOnlyRootFilesystem: true, Capabilities: kubeapi.Capabilities{Drop: []string{"ALL"}}},
		TerminationMessagePolicy: "FallbackToLogsOnError",
	}
}

func (p *Provider) resources(limits api.Limits) kubeapi.Resources {
	quantities := func(percent int, disk api.Size) map[string]string {
		return map[string]string{
			"cpu":               fmt.Sprintf("%.0fm", math.Ceil(limits.CPUs*10*float64(percent))),
			"memory":            quantity(limits.Memory * api.Size(percent) / 100),
			"ephemeral-storage": quantity(disk),
		}
	}
	// Eviction for disk is a backstop, well behind the guest's own watch.
	return kubeapi.Resources{Limits: quantities(100, 2*limits.Disk+1<<30), Requests: quantities(p.options.RequestPercent, helperLimits.Disk)}
}

func quantity(size api.Size) string { return strconv.FormatInt(int64(size), 10) }

func (p *Provider) canaryPod() kubeapi.PodSpec {
	main := p.container(mainContainer, p.options.GuestImage, helperLimits, pod.Program, pod.Canary)
	main.Resources.Requests["cpu"] = "1m"
	return p.restricted(main)
}

// imagePod runs the guest in an image as it is, once an init container has copied the guest in.
func (p *Provider) imagePod(image string, limits api.Limits) kubeapi.PodSpec {
	main := p.container(mainContainer, image, limits, guestPath, pod.Wait)
	main.VolumeMounts = []kubeapi.Mount{{Name: scratchVolume, SubPath: pod.GuestPart, MountPath: guestDir, ReadOnly: true}}
	install := p.container(installContainer, p.options.GuestImage, limits, pod.Program, pod.Install)
	install.VolumeMounts = []kubeapi.Mount{{Name: scratchVolume, MountPath: pod.ScratchDir}}

	spec := p.restricted(main)
	spec.RuntimeClassName = p.options.RuntimeClass
	spec.InitContainers = []kubeapi.Container{install}
	spec.Volumes = []kubeapi.Volume{{Name: scratchVolume, EmptyDir: &kubeapi.EmptyDir{}}}
	return spec
}

// shape is all of a sandbox that is fixed when its pod is made.
type shape struct {
	image   string
	workdir string
	seed    bool
	limits  api.Limits
}

func shapeOf(image, workdir string, seed bool, limits api.Limits) shape {
	limits.Pids = 0
	return shape{image, path.Clean(workdir), seed, limits}
}

// sandboxPod is imagePod with the user's files, accounts and places to write.
func (p *Provider) sandboxPod(s shape, etc map[string]string, claim string) kubeapi.PodSpec {
	spec := p.imagePod(s.image, s.limits)
	spec.Volumes = append(spec.Volumes,
		kubeapi.Volume{Name: claimVolume, Claim: &kubeapi.ClaimSource{ClaimName: claim}},
		kubeapi.Volume{Name: shmVolume, EmptyDir: &kubeapi.EmptyDir{Medium: "Memory", SizeLimit: quantity(s.limits.Memory / 2)}})

	wholeVolume := kubeapi.Mount{Name: claimVolume, MountPath: pod.VolumeDir}
	if !s.seed {
		spec.InitContainers[0].VolumeMounts = append(spec.InitContainers[0].VolumeMounts, wholeVolume)
	} else { // only a container of the image can see what the workspace starts with
		seed := p.container("seed", s.image, s.limits, guestPath, pod.Seed, strings.ReplaceAll(s.workdir, "$", "$$"))
		seed.VolumeMounts = []kubeapi.Mount{spec.Containers[0].VolumeMounts[0], wholeVolume}
		spec.InitContainers = append(spec.InitContainers, seed)
	}

	main, install := &spec.Containers[0], &spec.InitContainers[0]
	main.Lifecycle.PreStop.Exec.Command = []string{guestPath, pod.Command, pod.Halt}
	for _, part := range pod.TempParts {
		main.VolumeMounts = append(main.VolumeMounts, kubeapi.Mount{Name: scratchVolume, SubPath: part[0], MountPath: part[1]})
	}
	main.VolumeMounts = append(main.VolumeMounts,
		kubeapi.Mount{Name: shmVolume, MountPath: "/dev/shm"},
		kubeapi.Mount{Name: claimVolume, SubPath: pod.HomePart, MountPath: api.HomeDir},
		kubeapi.Mount{Name: claimVolume, SubPath: pod.WorkspacePart, MountPath: s.workdir})
	for _, name := range slices.Sorted(maps.Keys(etc)) {
		install.Command = append(install.Command, name+"="+base64.StdEncoding.EncodeToString([]byte(etc[name])))
		main.VolumeMounts = append(main.VolumeMounts, kubeapi.Mount{Name: scratchVolume, SubPath: path.Join(pod.GuestPart, name), MountPath: "/etc/" + name, ReadOnly: true})
	}
	return spec
}
