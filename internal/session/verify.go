package session

import (
	"context"

	"github.com/airlock-run/airlock/internal/gateway/model"
)

// verifyKeys tries the model keys that are to be tried before anything is spent on the session.
func (s *Session) verifyKeys(ctx context.Context) error {
	_, rec := s.view()
	for _, m := range rec.Plan.Models {
		if !m.Verify {
			continue
		}
		s.status("checking the model's key")
		s.update(func() { m.Key = s.network.value(m.Credential()) })
		route, err := model.New(model.Options{ModelRoute: m.ModelRoute, Transport: s.m.gateway.Transport()})
		if err != nil {
			return err
		}
		if err := route.Verify(ctx); err != nil {
			return err
		}
	}
	return nil
}
