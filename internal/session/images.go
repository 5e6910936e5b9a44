package session

import "github.com/airlock-run/airlock/api"

// ImagesInUse returns the IDs of the images of all sessions, parked ones too, and of cached setups.
func (m *Manager) ImagesInUse() (sessions, caches []string) {
	for _, s := range m.all() {
		if state, rec := s.view(); state != api.StateClosed {
			sessions = append(sessions, rec.Image.ID)
		}
	}
	m.reuse.mu.Lock()
	defer m.reuse.mu.Unlock()
	for _, setup := range m.reuse.setups {
		caches = append(caches, setup.Image)
	}
	return sessions, caches
}
