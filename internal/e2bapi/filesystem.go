package e2bapi

import (
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// metadataPrefix starts the names of the extended attributes that hold a file's metadata.
const metadataPrefix = "e2b."

func filesystemRoutes() []route {
	const service = "filesystem.Filesystem/"
	return []route{
		unaryRoute("stat", service+"Stat", false, onPath(stat)),
		unaryRoute("mkdir", service+"MakeDir", true, onPath(makeDir)),
		unaryRoute("list-dir", service+"ListDir", false, onPath(listDir)),
		unaryRoute("remove", service+"Remove", true, onPath(remove)),
		unaryRoute("move", service+"Move", true, move),
		streamRoute("watch", service+"WatchDir", watchDir),
		unaryRoute("create-watcher", service+"CreateWatcher", false, onPath(createWatcher)),
		unaryRoute("poll-watcher", service+"GetWatcherEvents", false, pollWatcher),
		unaryRoute("remove-watcher", service+"RemoveWatcher", false, removeWatcher),
	}
}

// pathRequest has the fields of every request about one path.
type pathRequest struct {
	Path         string `json:"path"`
	Depth        int    `json:"depth"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
}

// onPath gives a handler its user, and its path made absolute.
func onPath[Out any](handler func(*call, account, pathRequest) (Out, error)) func(*call, pathRequest) (Out, error) {
	return func(c *call, request pathRequest) (out Out, _ error) {
		user, err := c.rpcAccount()
		if err != nil {
			return out, err
		}
		request.Path = user.resolve(request.Path)
		c.entry.Detail = request.Path
		return handler(c, user, request)
	}
}

type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime,omitzero"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

var fileTypes = map[api.FileType]struct {
	name string
	mode fs.FileMode
}{
	api.FileRegular: {"FILE_TYPE_FILE", 0},
	api.FileDir:     {"FILE_TYPE_DIRECTORY", fs.ModeDir},
	api.FileSymlink: {"FILE_TYPE_SYMLINK", fs.ModeSymlink},
}

func entryOf(file wire.Entry) *entry {
	e := &entry{
		Name: path.Base(file.Path), Type: fileTypes[file.Type].name, Path: file.Path, Size: file.Size, Mode: file.Mode & 0o777,
		Permissions: (fileTypes[file.Type].mode | fs.FileMode(file.Mode).Perm()).String(), Owner: file.Owner, Group: file.Group,
		ModifiedTime: file.Modified, SymlinkTarget: file.Target, IsSymlink: file.Type == api.FileSymlink, Metadata: map[string]string{},
	}
	if end := file.Linked; end != nil {
		e.Type, e.Mode, e.SymlinkTarget = fileTypes[end.Type].name, end.Mode&0o777, end.Path
	}
	for name, value := range file.Attrs {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok {
			e.Metadata[key] = value
		}
	}
	return e
}

type entryReply struct {
	Entry *entry `json:"entry"`
}

func stat(c *call, user account, request pathRequest) (entryReply, error) {
	file, err := user.files.Describe(c.ctx, request.Path)
	return entryReply{entryOf(file)}, err
}

func makeDir(c *call, user account, request pathRequest) (entryReply, error) {
	switch info, err := user.files.Stat(c.ctx, request.Path, true); {
	case err != nil: // making it will tell
	case info.Type == api.FileDir:
		return entryReply{}, fault.New(fault.Exists, "the directory %.1024s already exists", request.Path)
	default:
		return entryReply{}, fault.New(fault.Invalid, "%.1024s already exists, and is not a directory", request.Path)
	}
	if err := c.makeFor(user, request.Path, func() error { return user.files.Mkdir(c.ctx, request.Path) }); err != nil {
		return entryReply{}, err
	}
	return stat(c, user, request)
}

type entriesReply struct {
	Entries []*entry `json:"entries,omitempty"`
}

func listDir(c *call, user account, request pathRequest) (reply entriesReply, _ error) {
	files, err := user.files.Survey(c.ctx, request.Path, request.Depth)
	for _, file := range files {
		reply.Entries = append(reply.Entries, entryOf(file))
	}
	return reply, err
}

func remove(c *call, user account, request pathRequest) (none, error) {
	if err := user.files.Remove(c.ctx, request.Path, true); !fault.Is(err, fault.NotFound) {
		return none{}, err
	}
	return none{}, nil
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func move(c *call, request moveRequest) (entryReply, error) {
	user, err := c.rpcAccount()
	if err != nil {
		return entryReply{}, err
	}
	from, to := user.resolve(request.Source), user.resolve(request.Destination)
	c.entry.Detail = from
	// The home, /tmp and the root are one filesystem on E2B, and not here.
	if err = user.files.Rename(c.ctx, from, to); fault.Is(err, fault.Invalid) && strings.HasSuffix(err.Error(), "cross-device link") {
		err = c.runTool("mv", "-fT", from, to)
	}
	if err != nil {
		return entryReply{}, err
	}
	return stat(c, user, pathRequest{Path: to})
}
