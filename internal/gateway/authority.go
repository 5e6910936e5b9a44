package gateway

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"sync"
	"time"
)

const (
	leafLife  = 7 * 24 * time.Hour
	maxLeaves = 256
)

// derive returns 32 bytes that only the holder of key can compute, and that differ for each purpose.
func derive(key []byte, purpose string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

func deriveKey(key []byte, purpose string) (*ecdsa.PrivateKey, error) {
	scalar := derive(key, purpose)
	scalar[0] &= 0x7f // below the order of the curve
	return ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
}

// authority is a session's CA. The same key gives the same certificate, so a program
// that loaded it before the server restarted goes on trusting it.
type authority struct {
	root    *x509.Certificate
	pem     []byte
	key     *ecdsa.PrivateKey
	leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func newAuthority(key []byte) (_ *authority, err error) {
	a := &authority{leaves: map[string]*tls.Certificate{}}
	if a.key, err = deriveKey(key, "ca"); err != nil {
		return nil, fmt.Errorf("derive the session's CA: %w", err)
	}
	if a.leafKey, err = deriveKey(key, "leaf"); err != nil {
		return nil, fmt.Errorf("derive the session's CA: %w", err)
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: "Airlock session " + hex.EncodeToString(derive(key, "name")[:6])},
		NotBefore:    time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:     time.Date(2120, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:     x509.KeyUsageCertSign,
		IsCA:         true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(nil, template, template, a.key.Public(), a.key) // no randomness, so that it repeats
	if err != nil {
		return nil, fmt.Errorf("sign the session's CA: %w", err)
	}
	a.pem = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	a.root, err = x509.ParseCertificate(der)
	return a, err
}

func (a *authority) certificate(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if known := a.leaves[host]; known != nil && known.Leaf.NotAfter.Sub(now) > leafLife/2 {
		return known, nil
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Airlock gateway"}},
		NotBefore: now.Add(-24 * time.Hour), NotAfter: now.Add(leafLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	if isLoopback(host) {
		template.DNSNames, template.IPAddresses = append(template.DNSNames, "localhost"), []net.IP{localhost.AsSlice()}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", host, err)
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey, Leaf: template}
	return a.leaves[host], nil
}
