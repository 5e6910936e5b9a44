package native

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/durable"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/native/cgroup"
	"github.com/airlock-run/airlock/internal/provider/trash"
)

// formatVersion is the version of the files that the provider stores.
const formatVersion = 1

const (
	labelsFile = "labels.json"
	basesDir   = "bases"
	trashDir   = "trash"
)

var kindDirs = map[provider.Kind]string{provider.KindSandbox: "sandboxes", provider.KindVolume: "volumes", provider.KindLayer: "layers"}

// Options configures a Provider.
type Options struct {
	Dir          string // the provider's own; created if missing
	Installation string
	Guest        string // the path of airlock-guest
	// Images must have been opened with ImageIDs. Without it there is only the host image.
	Images *image.Store
	// Private lists Airlock's other state, config and socket directories. Like Dir, no sandbox may see them.
	Private []string
	// Spare keeps a guest half started for two seconds after each start, for the next.
	Spare bool
	// Cgroup is a delegated cgroup v2 directory for the sandboxes, in place of the server's own.
	Cgroup string
}

// Provider is the native provider.
type Provider struct {
	dir     string
	prefix  string
	private []string
	images  *image.Store
	ids     identity
	bootID  string
	cgroups func() *cgroup.Host
	trash   *trash.Bin
	guest   guestProgram

	spares      spares
	sparePrefix string
	spareCount  atomic.Int64

	noHostRoot func() string

	starting chan struct{} // bounds the threads that starts hold in system calls
	building singleflight.Group
	watchers sync.WaitGroup

	probing      sync.Mutex
	capabilities *provider.Capabilities

	mu        sync.Mutex
	processes map[string]*process     // of the sandboxes that are known to run
	syncing   map[string]func() error // by volume; see CreateVolume
	owners    map[owner]*os.File      // user namespaces for idmapped mounts
}

var (
	_ provider.Provider  = (*Provider)(nil)
	_ provider.Freezer   = (*Provider)(nil)
	_ provider.Committer = (*Provider)(nil)
)

// New opens the provider's directory. Whether sandboxes can run here is for Capabilities to say.
func New(options Options) (*Provider, error) {
	if options.Dir == "" || options.Installation == "" {
		return nil, errors.New("the native provider needs a directory and an installation")
	}
	dir, err := makeStateDir(options.Dir)
	if err != nil {
		return nil, fault.New(fault.Unavailable, "prepare the sandboxes' directory: %w", err).Fix("set AIRLOCK_HOME to a directory that you can write to")
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fault.New(fault.Unsupported, "the native provider needs /proc: %w", err)
	}
	// What the server inherited from its own parent would otherwise reach the workloads.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) // any kernel that can run a sandbox has this
	p := &Provider{
		dir:       dir,
		prefix:    provider.NamePrefix(options.Installation),
		private:   []string{dir},
		images:    options.Images,
		ids:       currentIdentity(),
		bootID:    strings.TrimSpace(string(bootID)),
		trash:     trash.Open(filepath.Join(dir, trashDir)),
		guest:     guestProgram{path: options.Guest},
		starting:  make(chan struct{}, maxStarting()),
		processes: map[string]*process{},
		syncing:   map[string]func() error{},
		owners:    map[owner]*os.File{},
	}
	p.cgroups = sync.OnceValue(func() *cgroup.Host { return cgroup.Detect(p.prefix, options.Cgroup) })
	for _, path := range options.Private {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		p.private = append(p.private, path)
	}
	p.spares.wanted, p.sparePrefix = options.Spare, p.prefix+"spare-"+strings.ToLower(rand.Text()[:8])+"-"
	p.noHostRoot = sync.OnceValue(p.whyNoHostRoot)
	return p, nil
}

func makeStateDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	_, fresh := os.Stat(filepath.Join(dir, trashDir))
	for _, sub := range kindDirs {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, sub), 0o700))
	}
	if err == nil && fresh != nil {
		err = errors.Join(os.MkdirAll(filepath.Join(dir, basesDir), 0o700), durable.Sync(dir, filepath.Dir(dir)), os.MkdirAll(filepath.Join(dir, trashDir), 0o700))
	}
	if err != nil {
		return "", err
	}
	// Sandboxes make setuid and world-writable files below it.
	if err := os.Chmod(dir, 0o700); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// Close implements provider.Provider.
func (p *Provider) Close() error {
	p.spares.close()
	p.mu.Lock()
	for _, process := range p.processes {
		process.release()
	}
	for _, namespace := range p.owners {
		_ = namespace.Close()
	}
	p.mu.Unlock()
	p.watchers.Wait()
	p.guest.close()
	p.trash.Close()
	return nil
}

// path returns the directory of a resource.
func (p *Provider) path(kind provider.Kind, name string) (string, error) {
	const maxName = 63
	if !strings.HasPrefix(name, p.prefix) || len(name) > maxName || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return "", fault.New(fault.Invalid, "%q is not the name of a %s of this installation", name, kind)
	}
	return filepath.Join(p.dir, kindDirs[kind], name), nil
}

// find returns the directory of a resource that exists.
func (p *Provider) find(kind provider.Kind, name string, parts ...string) (string, error) {
	dir, err := p.path(kind, name)
	for _, part := range append(parts, ".") {
		if err == nil {
			_, err = os.Lstat(filepath.Join(dir, part))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", fault.New(fault.NotFound, "the %s %s does not exist", kind, name)
	}
	return dir, err
}

// discard deletes a resource that is only files.
func (p *Provider) discard(kind provider.Kind, name string) error {
	dir, err := p.path(kind, name)
	if err != nil {
		return err
	}
	return p.trash.Put(dir)
}

// List implements provider.Provider.
func (p *Provider) List(context.Context) ([]provider.Resource, error) {
	// Cgroups first: a sandbox gets its directory before them and loses it after them.
	groups, err := p.cgroups().List(p.prefix)
	if err != nil {
		return nil, fmt.Errorf("list cgroups: %w", err)
	}
	var resources []provider.Resource
	sandboxes := map[string]bool{}
	for kind, sub := range kindDirs {
		entries, err := os.ReadDir(filepath.Join(p.dir, sub))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			dir, err := p.path(kind, entry.Name())
			if err != nil || p.isOwnSpare(entry.Name()) {
				continue
			}
			resource := provider.Resource{Kind: kind, Name: entry.Name(), Labels: readLabels(dir)}
			if kind == provider.KindSandbox {
				sandboxes[resource.Name] = true
				if resource.State, _, err = p.state(resource.Name); err != nil {
					return nil, err
				}
			}
			resources = append(resources, resource)
		}
	}
	for _, name := range groups {
		if !sandboxes[name] && !p.isOwnSpare(name) && (!p.isSpare(name) || p.cgroups().Group(name).Empty()) {
			resources = append(resources, provider.Resource{Kind: provider.KindSandbox, Name: name, State: provider.Stopped})
		}
	}
	return resources, nil
}

type storedLabels struct {
	Version int `json:"version"`
	provider.Labels
}

func writeLabels(dir string, labels provider.Labels) error {
	content, err := json.Marshal(storedLabels{formatVersion, labels})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, labelsFile), content, 0o600)
}

// readLabels gives a half-created resource the age of its directory.
func readLabels(dir string) provider.Labels {
	var stored storedLabels
	if content, err := os.ReadFile(filepath.Join(dir, labelsFile)); err != nil || json.Unmarshal(content, &stored) != nil {
		if info, err := os.Stat(dir); err == nil {
			return provider.Labels{Created: info.ModTime()}
		}
	}
	return stored.Labels
}

// makeDir makes a directory, unless it exists, for a user of the sandbox.
func (p *Provider) makeDir(path string, mode uint32, uid int) error {
	if err := os.Mkdir(path, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	if p.ids.shift != 0 {
		if err := os.Chown(path, p.ids.shift+uid, p.ids.shift+uid); err != nil {
			return err
		}
	}
	return unix.Chmod(path, mode)
}
