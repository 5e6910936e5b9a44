package cli

import (
	"cmp"
	"context"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project"
	"github.com/airlock-run/airlock/internal/project/toolchain"
	"github.com/airlock-run/airlock/internal/tree"
)

// build checks the flags and the project's settings, and only then copies the project to the server.
func (f *requestFlags) build(ctx context.Context, a *app) (api.CreateRequest, error) {
	request, source, err := f.resolve(a)
	if err == nil && f.complete != nil {
		err = f.complete(&request)
	}
	if err != nil || source == nil {
		return request, err
	}
	c, err := a.client()
	if err != nil {
		return request, err
	}
	a.busy("copying the project")
	defer a.busy("")
	sent, head, err := uploadProject(ctx, c, source, a.noticeSkipped)
	if err != nil {
		return request, err
	}
	request.Project, request.Tree, a.copied = source.Dir, sent.ID, sent.Files
	request.Labels = map[string]string{headLabel: head, inputsLabel: strings.Join(request.Setup.Inputs, "\n")}
	maps.DeleteFunc(request.Labels, func(_, value string) bool { return value == "" })
	return request, nil
}

// uploadProject also returns the commit that the project is at, if any.
func uploadProject(ctx context.Context, c *client.Client, source *project.Project, leftOut func([]tree.Skipped)) (sent project.Uploaded, head string, err error) {
	// Nearly all that a scan allocates is live until the upload ends, so collecting early frees nothing.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	snapshot, err := source.Snapshot(ctx)
	if err != nil {
		return sent, "", err
	}
	defer snapshot.Close()
	leftOut(snapshot.LeftOut)
	sent.ID, sent.Files, err = c.UploadTree(ctx, client.Upload{
		Project: source.Dir, Base: snapshot.Last.ID, BaseFiles: snapshot.Last.Files, Files: snapshot.Manifest, Open: snapshot.Open,
	})
	if err == nil {
		snapshot.Remember(sent)
	}
	return sent, snapshot.Head, err
}

// resolve returns the request without its tree, and the project to make that from, if there is one.
func (f *requestFlags) resolve(a *app) (request api.CreateRequest, source *project.Project, err error) {
	settings, err := f.parse()
	if err != nil {
		return request, nil, err
	}
	caller := toolchain.Caller{Getenv: os.Getenv}
	if !f.empty && f.repo == "" && !f.usesImageFiles(settings) {
		if source, err = a.openProject(f.dir); err != nil {
			return request, nil, err
		}
		caller.Project = source.Dir
	}
	profile, err := a.ownProfile(settings.Profile)
	if err != nil {
		return request, nil, err
	}
	if source != nil && !f.noRepoConfig {
		if settings, err = source.Combine(settings, profile); err != nil {
			return request, nil, err
		}
		if settings.Profile != f.settings.Profile {
			if profile, err = a.ownProfile(settings.Profile); err != nil {
				return request, nil, err
			}
		}
	}
	if f.usesImageFiles(settings) {
		source = nil
	}
	if request, err = settings.Request(os.LookupEnv); err != nil {
		return request, nil, err
	}
	request.Name, request.Repo, request.Setup.NoCache = f.name, f.repo, f.noCache
	request.Models, request.Budget = modelRoutes(f.modelRoutes, f.modelTools), f.budget
	a.routes = request.Models

	if a.seesHost(cmp.Or(request.Provider, profile.Provider), cmp.Or(request.Image, profile.Image, hostImage)) {
		if f.agent != "" && caller.Has(f.agent) {
			settings.Tools = append(settings.Tools, f.agent)
		}
		err = addToolchains(&request, caller, settings.Tools)
	} else if len(settings.Tools) > 0 {
		err = fault.New(fault.Invalid, "--tool needs the host image on this machine").Fix("install %s in the image, or with --setup", settings.Tools[0])
	}
	return request, source, err
}

// usesImageFiles reports whether the workspace is a directory of the image, with no project laid over it.
func (f *requestFlags) usesImageFiles(settings project.Settings) bool {
	return f.dir == "" && settings.Workdir != ""
}

const hostImage = "host"

// seesHost reports whether such a sandbox runs on the programs of this machine.
func (a *app) seesHost(provider, image string) bool {
	return runtime.GOOS == "linux" && a.remoteName() == "" && provider == "native" && image == hostImage
}

func addToolchains(request *api.CreateRequest, caller toolchain.Caller, tools []string) error {
	found, err := caller.Find(tools)
	if err != nil {
		return err
	}
	maps.Copy(found.Env, request.Env)
	request.Env, request.Path, request.Mounts = found.Env, found.Path, append(found.Mounts, request.Mounts...)
	return nil
}

// ownProfile returns a profile of this user's own server. A remote keeps its
// profiles to itself and enforces them, so the default stands in for those.
func (a *app) ownProfile(name string) (config.Profile, error) {
	home, err := a.home()
	if err != nil {
		return config.Profile{}, err
	}
	own, err := config.Load(home, config.Options{})
	if err != nil {
		return config.Profile{}, err
	}
	if _, known := own.Profiles[name]; !known || a.remoteName() != "" {
		name = config.DefaultProfile
	}
	return own.Profile(name)
}

func (a *app) openProject(dir string) (*project.Project, error) {
	home, err := a.home()
	if err != nil {
		return nil, err
	}
	return project.Open(home, cmp.Or(dir, "."))
}
