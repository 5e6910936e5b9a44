package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
)

// explain gives the failure of a call its kind and its next step. doing completes "cannot ...".
func (p *Provider) explain(err error, doing string, args ...any) error {
	if _, known := errors.AsType[*fault.Error](err); err == nil || known || errors.Is(err, context.Canceled) {
		return err
	}
	doing = fmt.Sprintf(doing, args...)
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	switch code := kubeapi.Code(err); {
	case code == 0:
		return fault.New(fault.Unavailable, "cannot reach the Kubernetes cluster at %s to %s: %w", p.client.Server, doing, err).
			Fix("check that it is up, or set kubernetes.kubeconfig and kubernetes.context")
	case says("exceeded quota"):
		_, detail, _ := strings.Cut(err.Error(), "exceeded quota: ")
		return fault.New(fault.Exhausted, "cannot %s: namespace %s is at its quota (%s)", doing, p.namespace, detail).
			Fix("remove sessions that are not needed, ask for lower limits, or have the quota raised")
	case code == http.StatusUnauthorized:
		return fault.New(fault.Unavailable, "the Kubernetes cluster at %s does not accept the server's credentials", p.client.Server).Fix("renew them in the kubeconfig")
	case says("cannot ") && says(" resource "):
		return fault.New(fault.Unsupported, "the server may not %s: %w", doing, err).Fix("bind its account to the Helm chart's Role in namespace %s", p.namespace)
	case says("RuntimeClass"):
		return fault.New(fault.Unsupported, "cannot %s: %w", doing, err).Fix("install that RuntimeClass, or correct kubernetes.runtime_class")
	case code == http.StatusNotFound && says("namespaces "):
		return fault.New(fault.Unsupported, "the cluster has no namespace %s", p.namespace).Fix("install the Helm chart, or correct kubernetes.namespace")
	case code == http.StatusForbidden || code == http.StatusUnprocessableEntity:
		return fault.New(fault.Unsupported, "the cluster refused to %s: %w", doing, err).Fix("change the session's limits, the [kubernetes] settings or the namespace's rules to fit")
	}
	return fault.New(fault.Unavailable, "cannot %s: %w", doing, err).Fix("try again")
}

func condition(pod *kubeapi.Pod, kind string) kubeapi.Condition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c kubeapi.Condition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return kubeapi.Condition{}
}

// mainStatus goes by name, since a cluster may add containers of its own.
func mainStatus(pod *kubeapi.Pod) kubeapi.ContainerStatus {
	all := pod.Status.ContainerStatuses
	if i := slices.IndexFunc(all, func(c kubeapi.ContainerStatus) bool { return c.Name == mainContainer }); i >= 0 {
		return all[i]
	}
	return kubeapi.ContainerStatus{}
}

// finished reports whether a pod's workload is known to have no process.
func finished(pod *kubeapi.Pod) bool {
	return pod.Status.Phase == "Succeeded" || pod.Status.Phase == "Failed" || mainStatus(pod).State.Terminated != nil
}

func stateOf(pod *kubeapi.Pod) provider.RunState {
	if finished(pod) {
		return provider.Stopped
	}
	return provider.Running
}

// ending says in plain words why a pod has ended or is about to, or returns "".
func ending(pod *kubeapi.Pod, gone bool) string {
	const deleted = "its pod was deleted"
	if pod == nil {
		return deleted
	}
	disruption, exit := condition(pod, "DisruptionTarget"), mainStatus(pod).State.Terminated
	switch leaving := gone || pod.Deleting(); {
	case !leaving && !finished(pod):
		return ""
	case pod.Status.Reason == "Evicted":
		return "its node evicted its pod: " + brief(pod.Status.Message)
	case disruption.Status == "True":
		return "the cluster evicted its pod: " + brief(disruption.Message)
	case leaving:
		return deleted
	case exit == nil:
		return "its node gave up its pod: " + brief(cmp.Or(pod.Status.Message, pod.Status.Reason, "it gave no reason"))
	case exit.Reason == "OOMKilled":
		return "its pod ran out of memory"
	case exit.ExitCode == 0:
		return "its guest ended, after too long without a server"
	default:
		return fmt.Sprintf("its guest ended with status %d: %s", exit.ExitCode, brief(cmp.Or(exit.Message, exit.Reason)))
	}
}

// brief bounds a message and makes it one printable line. Some come from inside a pod.
func brief(message string) string {
	words := strings.FieldsFunc(message, func(r rune) bool { return r == ' ' || !strconv.IsPrint(r) })
	return strings.TrimSuffix(fmt.Sprintf("%.600s", strings.Join(words, " ")), ".")
}

// startFailure returns why a new pod will never run, or nil if it still may.
func startFailure(pod *kubeapi.Pod, gone bool) error {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		fix := "check the image's name and tag, and that kubernetes.pull_secrets gives access to it"
		if waiting := c.State.Waiting; waiting != nil {
			switch waiting.Reason {
			case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable":
				return fault.New(fault.Unavailable, "the cluster cannot pull image %s: %s", c.Image, brief(waiting.Message)).Fix("%s", fix)
			case "CreateContainerConfigError", "RunContainerError":
				return fault.New(fault.Unavailable, "the cluster cannot start a container of image %s: %s", c.Image, brief(waiting.Message))
			}
		}
		if exit := c.State.Terminated; exit != nil && exit.ExitCode != 0 && !pod.Deleting() {
			if fix = "check that the image is built for the nodes, and readable by uid 1000"; c.Name == installContainer || pod.Labels[labelRole] == roleCanary {
				fix = "check that kubernetes.guest_image is Airlock's image of this server's version"
			}
			if exit.Reason == "OOMKilled" {
				return fault.New(fault.Exhausted, "the sandbox's pod ran out of memory as it started").Fix("raise --memory")
			}
			return fault.New(fault.Unsupported, "a container of image %s failed to start: %s", c.Image, brief(cmp.Or(exit.Message, exit.Reason))).Fix("%s", fix)
		}
	}
	if reason := ending(pod, gone); reason != "" {
		return fault.New(fault.Unavailable, "the sandbox did not start: %s", reason).Fix("try again")
	}
	return nil
}

// explainDelay says what a pod that has run out of time is waiting for.
func (p *Provider) explainDelay(ctx context.Context, pod *kubeapi.Pod, name string, spec kubeapi.PodSpec, waited time.Duration) error {
	waited = waited.Round(time.Second)
	scheduled := condition(pod, "PodScheduled")
	if scheduled.Status == "True" {
		return fault.New(fault.Unavailable, "the sandbox's pod did not start in %s: %s", waited, cmp.Or(p.lastEvent(ctx, name), "its node says nothing of it")).
			Fix("see `kubectl get events --namespace %s`; a large image may need a longer kubernetes.start_timeout", p.namespace)
	}
	for _, volume := range spec.Volumes {
		if volume.Claim != nil && (scheduled.Message == "" || strings.Contains(scheduled.Message, "PersistentVolumeClaim")) {
			return fault.New(fault.Unavailable, "the cluster gave the workspace no volume in %s: %s", waited, cmp.Or(p.lastEvent(ctx, volume.Claim.ClaimName), brief(scheduled.Message))).
				Fix("set kubernetes.storage_class to a class that can provide one")
		}
	}
	obstacles, _, _ := strings.Cut(scheduled.Message, ". ") // the rest is about preemption and devices
	return fault.New(fault.Exhausted, "no node took the sandbox's pod in %s: %s", waited, brief(cmp.Or(obstacles, "the scheduler says nothing of it"))).
		Fix("ask for less CPU or memory, add nodes, or check kubernetes.node_selector and kubernetes.tolerations")
}

// lastEvent returns the latest warning about an object, or else the latest news of any kind.
func (p *Provider) lastEvent(ctx context.Context, name string) string {
	for _, only := range []string{",type=Warning", ""} {
		events, _ := p.client.In[kubeapi.Event](p.namespace, "events").List(ctx, kubeapi.Selector{Fields: "involvedObject.name=" + name + only})
		if len(events) > 0 {
			return brief(events[len(events)-1].Message)
		}
	}
	return ""
}
