package server

import (
	"sync"

	"golang.org/x/time/rate"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
)

// limits keeps one user's calls from crowding out the others'.
type limits struct {
	config config.Requests

	mu    sync.Mutex
	users map[string]*userLoad // only users with a token get here
}

type userLoad struct {
	rate *rate.Limiter
	open int
}

func newLimits(settings config.Requests) (*limits, error) {
	if settings.Rate < 1 || settings.Open < 1 || settings.MaxBody < 1 {
		return nil, fault.New(fault.Invalid, "requests.rate, requests.open and requests.max_body must be above zero").Fix("correct the settings")
	}
	return &limits{config: settings, users: map[string]*userLoad{}}, nil
}

func (l *limits) admit(user string) (done func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	load, ok := l.users[user]
	if !ok {
		load = &userLoad{rate: rate.NewLimiter(rate.Limit(l.config.Rate), l.config.Rate)}
		l.users[user] = load
	}
	if load.open >= l.config.Open {
		return nil, fault.New(fault.Exhausted, "you have %d calls open, which is the limit", load.open).
			Fix("close some streams, or ask the operator to raise requests.open")
	}
	if !load.rate.Allow() {
		return nil, fault.New(fault.Exhausted, "you are over the limit of %d calls a second", l.config.Rate).
			Fix("slow down, or ask the operator to raise requests.rate")
	}
	load.open++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		load.open--
	}, nil
}
