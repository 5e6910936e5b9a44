package kubeapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

const (
	// fileLife is how soon a rotated token or certificate is picked up.
	fileLife     = time.Minute
	expiryMargin = 10 * time.Second
)

// credentials keeps a user's identity fresh.
type credentials struct {
	user user

	mu      sync.Mutex
	current *identity
}

type identity struct {
	token       string
	certificate tls.Certificate
	expires     time.Time // zero if it lasts until it is refused
}

func (c *credentials) get(ctx context.Context) (identity, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil || !c.current.expires.IsZero() && time.Until(c.current.expires) < expiryMargin {
		loaded, err := c.user.load(ctx)
		if err != nil {
			return identity{}, fault.New(fault.Unavailable, "get credentials for Kubernetes: %w", err).Fix("check that `kubectl get pods` works for the server's user")
		}
		c.current = &loaded
	}
	return *c.current, nil
}

func (c *credentials) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = nil
}

func (u user) load(ctx context.Context) (identity, error) {
	id := identity{token: u.Token, expires: time.Now().Add(fileLife)}
	cert, certErr := inlineOrFile(u.CertData, u.CertFile)
	key, keyErr := inlineOrFile(u.KeyData, u.KeyFile)
	err := cmp.Or(certErr, keyErr)
	switch {
	case err != nil:
	case u.TokenFile != "":
		var token []byte
		token, err = os.ReadFile(u.TokenFile)
		id.token = strings.TrimSpace(string(token))
	case u.Exec != nil && u.Token == "":
		var issued pluginStatus
		issued, err = u.Exec.run(ctx)
		if id.token, id.expires = issued.Token, issued.Expires; issued.Cert != "" {
			cert, key = []byte(issued.Cert), []byte(issued.Key)
		}
	}
	if err == nil && len(cert) > 0 {
		id.certificate, err = tls.X509KeyPair(cert, key)
	}
	return id, err
}

// plugin is a program that prints credentials, as those of the cloud vendors do.
type plugin struct {
	APIVersion string   `yaml:"apiVersion"`
	Command    string   `yaml:"command"`
	Args       []string `yaml:"args"`
	Env        []struct {
		Name  string `yaml:"name"`
		Value string `yaml:"value"`
	} `yaml:"env"`
	ProvideClusterInfo bool `yaml:"provideClusterInfo"`

	cluster *pluginCluster
}

type pluginCluster struct {
	Server     string `json:"server"`
	ServerName string `json:"tls-server-name,omitempty"`
	CA         []byte `json:"certificate-authority-data,omitempty"`
}

type pluginStatus struct {
	Token   string    `json:"token"`
	Cert    string    `json:"clientCertificateData"`
	Key     string    `json:"clientKeyData"`
	Expires time.Time `json:"expirationTimestamp"`
}

type execCredential struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Interactive bool           `json:"interactive"`
		Cluster     *pluginCluster `json:"cluster,omitempty"`
	} `json:"spec"`
	Status pluginStatus `json:"status,omitzero"`
}

func (p *plugin) run(ctx context.Context) (pluginStatus, error) {
	exchange := execCredential{APIVersion: p.APIVersion, Kind: "ExecCredential"}
	exchange.Spec.Cluster = p.cluster
	request, _ := json.Marshal(exchange) // it always encodes

	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, p.Command, p.Args...)
	cmd.WaitDelay = time.Second
	cmd.Env = append(os.Environ(), "KUBERNETES_EXEC_INFO="+string(request))
	for _, variable := range p.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	printed, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		return pluginStatus{}, fmt.Errorf("%s failed: %.500s", p.Command, bytes.TrimSpace(failure.Stderr))
	} else if err != nil {
		return pluginStatus{}, err
	}
	if json.Unmarshal(printed, &exchange) != nil || exchange.Status.Token == "" && exchange.Status.Cert == "" {
		return pluginStatus{}, fmt.Errorf("%s printed no ExecCredential", p.Command)
	}
	return exchange.Status, nil
}
