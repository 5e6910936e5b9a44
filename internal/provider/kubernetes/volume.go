package kubernetes

import (
	"context"
	"slices"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
)

// CreateVolume implements provider.Provider. A pod's claim cannot change, so a volume
// whose first sandbox fits a warm pod is that pod's own claim, which nobody has used.
func (p *Provider) CreateVolume(ctx context.Context, spec provider.VolumeSpec) error {
	if existing, err := p.findClaim(ctx, labelName, spec.Name); existing != nil || err != nil {
		return err
	}
	created := timestamp(spec.Labels.Created)
	if w := p.takeWarm(spec); w != nil {
		if p.claims.Relabel(ctx, w.claim, map[string]string{labelName: spec.Name}, map[string]string{noteCreated: created}) == nil {
			p.release(w.claim)
			p.reserve(spec.Name, w)
			return nil
		}
		p.discardWarm(w)
	}
	meta := p.newObject(roleVolume)
	defer p.release(meta.Name)
	meta.Labels[labelName], meta.Annotations[noteCreated] = spec.Name, created
	return p.createClaim(meta, spec.Size)
}

func (p *Provider) createClaim(meta kubeapi.Meta, size api.Size) error {
	return p.explain(p.claims.Create(p.cleaning, kubeapi.Claim{Meta: meta, Spec: kubeapi.ClaimSpec{
		AccessModes: []string{"ReadWriteOnce"}, StorageClassName: p.options.StorageClass,
		Resources: kubeapi.Resources{Requests: map[string]string{"storage": quantity(size)}},
	}}), "create a volume claim")
}

// findClaim returns nil if no claim has the label.
func (p *Provider) findClaim(ctx context.Context, label, value string) (*kubeapi.Claim, error) {
	claims, err := p.claims.List(ctx, p.ours(label, value))
	if i := slices.IndexFunc(claims, func(c kubeapi.Claim) bool { return !c.Deleting() }); i >= 0 {
		return &claims[i], nil
	}
	return nil, p.explain(err, "list volume claims")
}

// RemoveVolume implements provider.Provider.
func (p *Provider) RemoveVolume(ctx context.Context, name string) error {
	if w := p.takeReserved(name); w != nil {
		p.discardPod(w.lobby)
	}
	claim, err := p.findClaim(ctx, labelName, name)
	if claim == nil {
		return err
	}
	return p.explain(p.claims.Delete(ctx, claim.Name), "delete volume claim %s", claim.Name)
}
