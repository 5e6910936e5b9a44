package kubeapi

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/airlock-run/airlock/internal/fault"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// access is all that it takes to call a cluster.
type access struct {
	cluster   cluster
	user      user
	namespace string
}

type cluster struct {
	Server     string `yaml:"server"`
	CAFile     string `yaml:"certificate-authority"`
	CAData     string `yaml:"certificate-authority-data"`
	ServerName string `yaml:"tls-server-name"`
	Insecure   bool   `yaml:"insecure-skip-tls-verify"`
	ProxyURL   string `yaml:"proxy-url"`
}

type user struct {
	Token     string  `yaml:"token"`
	TokenFile string  `yaml:"tokenFile"`
	CertFile  string  `yaml:"client-certificate"`
	CertData  string  `yaml:"client-certificate-data"`
	KeyFile   string  `yaml:"client-key"`
	KeyData   string  `yaml:"client-key-data"`
	Exec      *plugin `yaml:"exec"`

	// These are refused, since ignoring them would mean acting as someone else.
	AuthProvider *struct{} `yaml:"auth-provider"`
	As           string    `yaml:"as"`
	Username     string    `yaml:"username"`
}

// entry is an item of any of a kubeconfig's three lists.
type entry struct {
	Name    string  `yaml:"name"`
	Cluster cluster `yaml:"cluster"`
	User    user    `yaml:"user"`
	Context struct {
		Cluster   string `yaml:"cluster"`
		User      string `yaml:"user"`
		Namespace string `yaml:"namespace"`
	} `yaml:"context"`
}

type kubeconfig struct {
	Current  string  `yaml:"current-context"`
	Clusters []entry `yaml:"clusters"`
	Users    []entry `yaml:"users"`
	Contexts []entry `yaml:"contexts"`
}

// Open finds a cluster as kubectl does: in the given kubeconfig, or else in those of
// KUBECONFIG or the home directory, or else by the service account of the pod that it
// runs in. An empty context is the current one. It makes no call.
func Open(path, context string) (*Client, error) {
	paths := filepath.SplitList(cmp.Or(path, os.Getenv("KUBECONFIG")))
	if home, err := os.UserHomeDir(); len(paths) == 0 && err == nil {
		paths = []string{filepath.Join(home, ".kube", "config")}
	}
	var merged kubeconfig
	for _, file := range paths {
		if err := merged.add(file); err != nil && (path != "" || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fault.New(fault.Invalid, "read the kubeconfig %s: %w", file, err).Fix("check it with `kubectl config view`")
		}
	}
	var chosen access
	var err error
	switch host := os.Getenv("KUBERNETES_SERVICE_HOST"); {
	case len(merged.Contexts) > 0 || path != "" || context != "":
		chosen, err = merged.choose(cmp.Or(context, merged.Current))
	case host != "":
		chosen, err = inCluster(host)
	default:
		return nil, fault.New(fault.Unsupported, "no Kubernetes cluster is configured").Fix("set kubernetes.kubeconfig or KUBECONFIG, or run the server in a pod")
	}
	var client *Client
	if err == nil {
		client, err = newClient(chosen)
	}
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot use the Kubernetes configuration: %w", err).Fix("correct it, or choose another with kubernetes.kubeconfig and kubernetes.context")
	}
	return client, nil
}

func inCluster(host string) (access, error) {
	namespace, err := os.ReadFile(serviceAccountDir + "/namespace")
	return access{
		cluster:   cluster{Server: "https://" + net.JoinHostPort(host, os.Getenv("KUBERNETES_SERVICE_PORT")), CAFile: serviceAccountDir + "/ca.crt"},
		user:      user{TokenFile: serviceAccountDir + "/token"},
		namespace: string(namespace),
	}, err
}

// add merges a file in. The first to define a name wins, and paths are relative to their file.
func (k *kubeconfig) add(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var file kubeconfig
	if err := yaml.Unmarshal(text, &file); err != nil {
		return err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	resolve := func(paths ...*string) {
		for _, p := range paths {
			if *p != "" && !filepath.IsAbs(*p) {
				*p = filepath.Join(dir, *p)
			}
		}
	}
	for _, e := range file.Clusters {
		resolve(&e.Cluster.CAFile)
		k.Clusters = append(k.Clusters, e)
	}
	for _, e := range file.Users {
		resolve(&e.User.TokenFile, &e.User.CertFile, &e.User.KeyFile)
		if plugin := e.User.Exec; plugin != nil && filepath.Base(plugin.Command) != plugin.Command {
			resolve(&plugin.Command)
		}
		k.Users = append(k.Users, e)
	}
	k.Current, k.Contexts = cmp.Or(k.Current, file.Current), append(k.Contexts, file.Contexts...)
	return err
}

func find(entries []entry, kind, name string) (entry, error) {
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.Name == name }); i >= 0 {
		return entries[i], nil
	}
	return entry{}, fmt.Errorf("it has no %s named %q", kind, name)
}

func (k *kubeconfig) choose(name string) (access, error) {
	if name == "" {
		return access{}, errors.New("it has no current context")
	}
	chosen, contextErr := find(k.Contexts, "context", name)
	where, clusterErr := find(k.Clusters, "cluster", chosen.Context.Cluster)
	who, userErr := find(k.Users, "user", chosen.Context.User)
	if err := cmp.Or(contextErr, clusterErr, userErr); err != nil {
		return access{}, err
	}
	a := access{cluster: where.Cluster, user: who.User, namespace: chosen.Context.Namespace}
	a.cluster.Server = strings.TrimSuffix(a.cluster.Server, "/")
	switch {
	case !strings.HasPrefix(a.cluster.Server, "https://"):
		return access{}, fmt.Errorf("the server %q is not an https:// address, so secrets would travel in clear text", a.cluster.Server)
	case a.user.AuthProvider != nil || a.user.As != "" || a.user.Username != "":
		return access{}, fmt.Errorf("the user %q has auth-provider, as or username; only tokens, certificates and exec plugins are supported", who.Name)
	case a.user.Exec != nil && a.user.Exec.ProvideClusterInfo:
		ca, err := inlineOrFile(a.cluster.CAData, a.cluster.CAFile)
		a.user.Exec.cluster = &pluginCluster{Server: a.cluster.Server, ServerName: a.cluster.ServerName, CA: ca}
		return a, err
	}
	return a, nil
}

// inlineOrFile returns nothing if neither is set.
func inlineOrFile(encoded, path string) ([]byte, error) {
	if encoded != "" || path == "" {
		return base64.StdEncoding.DecodeString(encoded)
	}
	return os.ReadFile(path)
}

func (c cluster) tls(credentials *credentials) (*tls.Config, error) {
	config := &tls.Config{ServerName: c.ServerName, InsecureSkipVerify: c.Insecure}
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		current, err := credentials.get(request.Context())
		return &current.certificate, err
	}
	authorities, err := inlineOrFile(c.CAData, c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("read its certificate authority: %w", err)
	}
	if len(authorities) > 0 {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, errors.New("its certificate authority holds no PEM certificate")
		}
	}
	return config, nil
}
