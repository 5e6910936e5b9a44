package kubetest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/airlock-run/airlock/internal/provider/kubernetes/kubeapi"
)

const (
	// NodeIP is the node's address, in the cluster's own network.
	NodeIP     = "10.200.0.1"
	apiAddress = "127.0.0.1:6443"
)

// writeCertificate makes the one certificate that is the cluster's authority, every server's and the administrator's.
func (c *Cluster) writeCertificate() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{{127, 0, 0, 1}, net.ParseIP(NodeIP), {10, 96, 0, 1}},
		IsCA:        true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalECPrivateKey(key)
	return errors.Join(certErr, keyErr,
		os.WriteFile(filepath.Join(c.dir, "cert.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(filepath.Join(c.dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}), 0o600))
}

// connect writes kubeconfigs for the inside and the outside of the cluster's network.
func (c *Cluster) connect() error {
	outside, err := c.Forward(apiAddress)
	if err != nil {
		return err
	}
	c.Kubeconfig = filepath.Join(c.dir, "outside.yaml")
	for path, address := range map[string]string{c.Kubeconfig: outside, filepath.Join(c.dir, "inside.yaml"): apiAddress} {
		if err := os.WriteFile(path, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: cert.pem}}]
users: [{name: admin, user: {client-certificate: cert.pem, client-key: key.pem}}]
`, address), 0o600); err != nil {
			return err
		}
	}
	c.Client, err = kubeapi.Open(c.Kubeconfig, "")
	return err
}

// Forward returns an address on the host's loopback that leads to one in the cluster's network, until Stop.
func (c *Cluster) Forward(address string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(c.ctx, func() { _ = listener.Close() })
	c.background.Go(func() {
		for {
			outer, err := listener.Accept()
			if err != nil {
				return
			}
			c.background.Go(func() { c.carry(outer, address) })
		}
	})
	return listener.Addr().String(), nil
}

func (c *Cluster) carry(outer net.Conn, address string) {
	defer outer.Close()
	var inner net.Conn
	if c.init.InNetwork(func() (err error) {
		inner, err = net.DialTimeout("tcp", address, 5*time.Second)
		return err
	}) != nil {
		return
	}
	defer context.AfterFunc(c.ctx, func() { _ = inner.Close() })()
	c.background.Go(func() {
		_, _ = io.Copy(inner, outer)
		_ = inner.Close()
	})
	_, _ = io.Copy(outer, inner)
}

// Listen listens on the node's address, which pods reach unless they are cut off.
func (c *Cluster) Listen() (listener net.Listener, err error) {
	err = c.init.InNetwork(func() (err error) {
		listener, err = net.Listen("tcp", NodeIP+":0")
		return err
	})
	return listener, err
}
