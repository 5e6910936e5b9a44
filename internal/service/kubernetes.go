package service

import (
	"cmp"
	"context"
	"log"
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/kubernetes"
)

const (
	kubernetesProvider = "kubernetes"
	maxWarmPods        = 500
)

func (s *Service) kubernetesOptions() kubernetes.Options {
	settings := s.Config.Kubernetes
	options := kubernetes.Options{
		Log:        log.Default(),
		Kubeconfig: settings.Kubeconfig, Context: settings.Context, Namespace: settings.Namespace,
		GuestImage: settings.GuestImage, PullSecrets: settings.PullSecrets,
		RuntimeClass: settings.RuntimeClass, StorageClass: settings.StorageClass,
		NodeSelector: settings.NodeSelector, Tolerations: settings.Tolerations, RequestPercent: settings.RequestPercent,
		ScheduleTimeout: settings.ScheduleTimeout.Std(), StartTimeout: settings.StartTimeout.Std(), PolicyTimeout: settings.PolicyTimeout.Std(),
	}
	for _, name := range s.Config.ProfileNames() {
		if profile, _ := s.Config.Profile(name); profile.Provider == kubernetesProvider && s.Planner.AllowProvider(kubernetesProvider) == nil {
			warm := kubernetes.Warm{Image: profile.Image, Workdir: cmp.Or(profile.Workdir, api.WorkspaceDir), Seed: profile.Workdir != "", Limits: profile.Limits}
			options.Warm = append(options.Warm, slices.Repeat([]kubernetes.Warm{warm}, settings.WarmPods)...)
		}
	}
	return options
}

func (s *Service) buildKubernetes(context.Context) (provider.Provider, error) {
	options := s.kubernetesOptions()
	options.Installation = s.Store.Installation
	return kubernetes.New(options)
}

func (s *Service) checkKubernetes() error {
	if count := s.Config.Kubernetes.WarmPods; count < 0 || count > maxWarmPods {
		return fault.New(fault.Invalid, "kubernetes.warm_pods is %d", count).Fix("give a number from 0 to %d", maxWarmPods)
	}
	options := s.kubernetesOptions()
	_, err := options.Check()
	return err
}

// prepareKubernetes builds the provider at once if it has pods to keep warm.
func (s *Service) prepareKubernetes(ctx context.Context) (err error) {
	if len(s.kubernetesOptions().Warm) > 0 {
		_, err = s.Providers.Get(ctx, kubernetesProvider)
	}
	return err
}
