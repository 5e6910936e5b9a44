package hosted

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	// ChangeLimit covers a machine that waits for capacity, or whose image is pulled.
	ChangeLimit = 15 * time.Minute
	undoLimit   = 2 * time.Minute
	firstPoll   = 20 * time.Millisecond
	longestPoll = time.Second
)

func (p *Provider) machinePrefix() string {
	return provider.NamePrefix(p.options.Installation) + "machine-"
}

func (p *Provider) newMachineName() string {
	return p.machinePrefix() + strings.ToLower(rand.Text()[:10])
}

// machines does not rely on the service's filter, since what it returns may be deleted.
func (p *Provider) machines(ctx context.Context, label, value string) ([]Machine, error) {
	machines, err := p.service.List(ctx, label, value)
	if fault.Is(err, fault.NotFound) {
		return nil, fault.New(fault.Unavailable, "list sandboxes: %w", err).Fix("check the URL in the settings")
	}
	return slices.DeleteFunc(machines, func(m Machine) bool {
		return m.Labels[label] != value || m.Labels[labelInstallation] != p.options.Installation ||
			!strings.HasPrefix(m.Labels[labelVolume], provider.NamePrefix(p.options.Installation)) || strings.ContainsAny(m.Labels[labelVolume], `/\`)
	}), err
}

func (p *Provider) get(ctx context.Context, id string) (Machine, error) {
	m, err := p.service.Get(ctx, id)
	if fault.Is(err, fault.NotFound) {
		return Machine{ID: id, State: Gone}, nil
	}
	return m, err
}

func (p *Provider) gone(m Machine) error {
	return fault.New(fault.NotFound, "the sandbox %s is gone from %s: %.300s", m.ID, p.about.Name, cmp.Or(m.Reason, "it was deleted"))
}

// bring waits out any change under way, and then starts or stops a machine. One with a flaw is not started.
func (p *Provider) bring(ctx context.Context, id string, want State) error {
	ctx, cancel := context.WithTimeoutCause(ctx, ChangeLimit,
		fault.New(fault.Unavailable, "%s has not got the sandbox %s %s in %s", p.about.Name, id, want, ChangeLimit).Fix("try again"))
	defer cancel()
	var refusal error
	for pause := time.Duration(0); ; pause = min(max(pause*3/2, firstPoll), longestPoll) {
		if err := sleep.For(ctx, pause); err != nil {
			return err
		}
		m, err := p.get(ctx, id)
		switch {
		case err != nil:
			return err
		case m.State == Gone:
			return p.gone(m)
		case want == Running && m.Flaw != "":
			return fault.New(fault.Unsupported, "%s did not set up the sandbox %s as asked: %s", p.about.Name, id, m.Flaw).
				Fix("check that the account allows that, or choose another provider")
		case m.State == Changing, want == Running && m.Unready:
			refusal = nil
		case m.State == want:
			return nil
		case refusal != nil && !fault.Is(refusal, fault.Conflict): // and no change of state explains it
			return refusal
		case want == Running:
			refusal = p.service.Start(ctx, id, p.options.Lease)
		default:
			refusal = p.service.Stop(ctx, id)
		}
	}
}

// halt stops a machine, if there is one.
func (p *Provider) halt(ctx context.Context, id string) error {
	if id == "" {
		return nil
	}
	if err := p.bring(ctx, id, Stopped); !fault.Is(err, fault.NotFound) {
		return err
	}
	return nil
}

func (p *Provider) delete(ctx context.Context, id string) error {
	for pause := firstPoll; ; pause = min(2*pause, longestPoll) {
		err := p.service.Delete(ctx, id)
		if err == nil || fault.Is(err, fault.NotFound) {
			return nil
		}
		m, getErr := p.get(ctx, id)
		if getErr != nil || m.State != Changing && !fault.Is(err, fault.Conflict) || sleep.For(ctx, pause) != nil {
			return err
		}
	}
}

// deleteLabelled deletes the machines with a label, and the one with id, which the list may not show yet.
func (p *Provider) deleteLabelled(ctx context.Context, label, value, id string) (err error) {
	if id != "" {
		err = p.delete(ctx, id)
	}
	machines, listErr := p.machines(ctx, label, value)
	for _, m := range machines {
		if m.ID != id {
			err = errors.Join(err, p.delete(ctx, m.ID))
		}
	}
	return errors.Join(err, listErr)
}

// regardless is for work that a caller's leaving must not cut short.
func regardless(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
}
