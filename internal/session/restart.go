package session

// HoldsCredentials reports whether a sandbox with processes relies on a caller's
// credential, which lives only in this server's memory.
func (m *Manager) HoldsCredentials() (holds bool) {
	for _, s := range m.all() {
		s.update(func() { holds = holds || s.box != nil && len(s.network.credentials) > 0 })
	}
	return holds
}
