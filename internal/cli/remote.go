package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
)

const (
	remotesVersion = 1
	maxTokenLength = 4 << 10
)

// remotesFile is remotes.toml, which only its owner can read.
type remotesFile struct {
	Version int               `toml:"version"`
	Remotes map[string]remote `toml:"remotes"`
}

type remote struct {
	URL   string `toml:"url"`
	Token string `toml:"token"`
	CA    string `toml:"ca,omitempty,multiline"` // PEM; trusted in place of the system's roots
}

func remotesPath(home config.Home) string { return filepath.Join(home.Config, "remotes.toml") }

func loadRemotes(home config.Home) (map[string]remote, error) {
	text, err := os.ReadFile(remotesPath(home))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.Invalid, "read the remotes: %w", err).Fix("check the file's permissions")
	}
	file := remotesFile{Remotes: map[string]remote{}}
	if err := config.DecodeTOML(remotesPath(home), text, &file); err != nil {
		return nil, err
	}
	if file.Version > remotesVersion {
		return nil, fault.New(fault.Unsupported, "%s was written by a newer Airlock", remotesPath(home)).Fix("upgrade airlock")
	}
	return file.Remotes, nil
}

// changeRemotes replaces the file whole, so that a crash loses no token.
func (a *app) changeRemotes(change func(map[string]remote) error) error {
	home, err := a.home()
	if err != nil {
		return err
	}
	remotes, err := loadRemotes(home)
	if err != nil {
		return err
	}
	if err := change(remotes); err != nil {
		return err
	}
	if err := os.MkdirAll(home.Config, 0o700); err != nil {
		return err
	}
	next, err := os.CreateTemp(home.Config, ".remotes-*")
	if err != nil {
		return err
	}
	defer os.Remove(next.Name())
	if err := errors.Join(toml.NewEncoder(next).Encode(remotesFile{remotesVersion, remotes}), next.Sync(), next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), remotesPath(home))
}

func findRemote(home config.Home, name string) (remote, error) {
	remotes, err := loadRemotes(home)
	found, ok := remotes[name]
	if err == nil && !ok {
		err = unknownRemote(name, remotes)
	} else if err == nil && found.Token == "" {
		err = fault.New(fault.Invalid, "%s has no token for the remote %q", remotesPath(home), name).Fix("add the remote again with `airlock remote add`")
	}
	return found, err
}

func unknownRemote(name string, remotes map[string]remote) error {
	unknown := fault.New(fault.NotFound, "there is no remote %q", name)
	if len(remotes) == 0 {
		return unknown.Fix("add it with `airlock remote add NAME URL --token TOKEN`")
	}
	return unknown.Fix("choose one of: %s", strings.Join(slices.Sorted(maps.Keys(remotes)), ", "))
}

func (r remote) client() (*client.Client, error) {
	options := client.Options{Token: r.Token}
	if r.CA != "" {
		options.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		if !options.TLS.RootCAs.AppendCertsFromPEM([]byte(r.CA)) {
			return nil, fault.New(fault.Invalid, "the remote's CA file holds no certificate").Fix("pass a PEM file to `airlock remote add --ca`")
		}
	}
	return client.New(r.URL, options)
}

// inClear reports whether calls would cross a network unencrypted.
func (r remote) inClear() bool {
	parsed, err := url.Parse(r.URL)
	if err != nil || parsed.Scheme != "http" {
		return false
	}
	address, _ := netip.ParseAddr(parsed.Hostname())
	return !address.IsLoopback() && !strings.EqualFold(parsed.Hostname(), "localhost")
}

func (a *app) remoteCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "remote",
		Short:   "Manage the servers that --remote can name",
		Example: "  airlock remote add team https://airlock.example.com --token -\n  airlock --remote team ls",
	},
		a.remoteAddCommand(),
		a.remoteListCommand(),
		a.remoteRemoveCommand(),
		a.remoteReplCommand(),
	)
}

func (a *app) remoteAddCommand() *cobra.Command {
	var token, caFile string
	var allowHTTP bool
	cmd := &cobra.Command{
		Use:     "add NAME URL",
		Short:   "Remember a server and your token for it",
		Long:    "Remember a server and your token for it, in a file that only you can read.\nAdding a name again with the same URL replaces its token.",
		Example: "  airlock remote add team https://airlock.example.com --token - < token.txt",
		Args:    arguments("NAME", "URL"),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			name, added := args[0], remote{URL: strings.TrimRight(args[1], "/")}
			if !regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`).MatchString(name) {
				return fault.New(fault.Invalid, "%q cannot name a remote", name).Fix("use letters, digits, dots, dashes and underscores")
			}
			if added.Token, err = a.readToken(cmp.Or(token, os.Getenv("AIRLOCK_TOKEN"))); err != nil {
				return err
			}
			if caFile != "" {
				pem, err := os.ReadFile(caFile)
				if err != nil {
					return fault.New(fault.Invalid, "--ca: %w", err).Fix("pass the path of a PEM certificate")
				}
				added.CA = string(pem)
			}
			if _, err := added.client(); err != nil {
				return err
			}
			if added.inClear() && !allowHTTP {
				return fault.New(fault.Invalid, "%s would carry your token, files and secrets unencrypted", added.URL).
					Fix("use https, or pass --allow-http if the network is private")
			}
			return a.changeRemotes(func(remotes map[string]remote) error {
				if old, ok := remotes[name]; ok && old.URL != added.URL {
					return fault.New(fault.Exists, "the remote %q is already %s", name, old.URL).Fix("run `airlock remote remove %s` first", name)
				}
				remotes[name] = added
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&token, "token", "", "your `TOKEN`, or - to read it from stdin (default $AIRLOCK_TOKEN)")
	cmd.Flags().StringVar(&caFile, "ca", "", "trust the certificates in this PEM `FILE`, and no others")
	cmd.Flags().BoolVar(&allowHTTP, "allow-http", false, "accept an http URL that is not on this machine")
	return cmd
}

func (a *app) readToken(token string) (string, error) {
	if token == "-" {
		text, err := io.ReadAll(io.LimitReader(a.stdin, maxTokenLength+1))
		if err != nil {
			return "", fmt.Errorf("read the token: %w", err)
		}
		if len(text) > maxTokenLength {
			return "", fault.New(fault.TooLarge, "the token is longer than %s", api.Size(maxTokenLength)).Fix("pass only what `airlock token create` printed")
		}
		token = strings.TrimPrefix(string(text), "\ufeff")
	}
	token = strings.TrimSpace(token)
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fault.New(fault.Invalid, "the token is missing, or is not one word of ASCII").
			Fix("pass --token with what `airlock token create` printed on the server")
	}
	return token, nil
}

func (a *app) remoteListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the remotes", Example: "  airlock remote list", Args: arguments()}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		home, err := a.home()
		if err != nil {
			return err
		}
		remotes, err := loadRemotes(home)
		if err != nil {
			return err
		}
		type listed struct {
			Name string `json:"name"`
			URL  string `json:"url"`
		}
		var list []listed
		for _, name := range slices.Sorted(maps.Keys(remotes)) {
			list = append(list, listed{name, remotes[name].URL})
		}
		return printList(a.stdout, *asJSON, list, []string{"NAME", "URL"}, func(r listed) []string { return []string{r.Name, r.URL} })
	}
	return cmd
}

func (a *app) remoteRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove NAME",
		Aliases: []string{"rm"},
		Short:   "Forget a remote and its token",
		Example: "  airlock remote remove team",
		Args:    arguments("NAME"),
		RunE: func(_ *cobra.Command, args []string) error {
			return a.changeRemotes(func(remotes map[string]remote) error {
				if _, ok := remotes[args[0]]; !ok {
					return unknownRemote(args[0], remotes)
				}
				delete(remotes, args[0])
				return nil
			})
		},
	}
}
