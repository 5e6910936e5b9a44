package server

import (
	"crypto/tls"
	"log/slog"
	"sync"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// certificateRefresh is how soon a renewed certificate is in use.
const certificateRefresh = 10 * time.Second

// certificate is a key pair that follows its files.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mu     sync.Mutex
	pair   *tls.Certificate
	loaded time.Time
}

// loadCertificate returns nil if neither file is named.
func loadCertificate(certFile, keyFile string, log *slog.Logger) (*certificate, error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	}
	if certFile == "" || keyFile == "" {
		return nil, fault.New(fault.Invalid, "TLS needs both a certificate and its key").Fix("pass --tls-cert and --tls-key, or set tls_cert and tls_key")
	}
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	return c, c.load()
}

func (c *certificate) load() error {
	c.loaded = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fault.New(fault.Invalid, "load the certificate %s: %w", c.certFile, err).Fix("name a PEM certificate chain and its unencrypted PEM key")
	}
	c.pair = &pair
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.loaded) > certificateRefresh {
		if err := c.load(); err != nil {
			c.log.Warn("keeping the previous certificate", "error", err)
		}
	}
	return c.pair, nil
}
