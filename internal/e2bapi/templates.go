package e2bapi

import (
	"cmp"
	"crypto/sha256"
	"net/http"
	"slices"
	"strings"
	"time"
	"uuid"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
)

// builtinTemplates are the default profile, unless a profile has their name.
var builtinTemplates = []string{"base", "code-interpreter-v1"}

var refuseBuilds = refuse("template builds", "define a profile in the server's settings, and give its name as the template")

// template is what a template's name stands for.
type template struct {
	name, profile, snapshot string
	root                    bool // if it can be had
	created                 time.Time
}

// untagged drops a team's prefix, and the tag that E2B gives every template. Other tags are part of a name.
func untagged(name string) string {
	name = name[strings.LastIndex(name, "/")+1:]
	return strings.TrimSuffix(strings.TrimSuffix(name, ":default"), ":latest")
}

func (c *call) template(name string) (template, error) {
	t := template{name: cmp.Or(untagged(name), builtinTemplates[0]), created: c.opened}
	profiles := c.Config.ProfileNames()
	switch snapshot, isSnapshot := c.Sessions.FindSnapshot(c.key.User, t.name); {
	case slices.Contains(profiles, t.name):
		t.profile = t.name
	case slices.Contains(builtinTemplates, t.name):
		t.profile, t.root = config.DefaultProfile, c.Config.E2B.Root
	case isSnapshot:
		t.profile, t.snapshot, t.root = snapshot.Plan.Profile, t.name, snapshot.Plan.Agent.RootIfOffered && c.Config.E2B.Root
		t.created = snapshot.Created
	default:
		return t, fault.New(fault.NotFound, "the template %.80q was not found", name).
			Fix("use a snapshot of yours or one of: %s", strings.Join(slices.Concat(builtinTemplates, profiles), ", "))
	}
	return t, nil
}

// findTemplate lets an application that builds its template only when it is missing run as it is.
func findTemplate(c *call) error {
	found, err := c.template(c.request.PathValue("name"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, struct {
		TemplateID string `json:"templateID"`
		Public     bool   `json:"public"`
	}{TemplateID: found.name})
}

// build is the one build that each template is said to have.
type build struct {
	size
	BuildID     uuid.UUID `json:"buildID"`
	Status      string    `json:"status"`
	Tags        []string  `json:"tags"`
	DiskSizeMB  int64     `json:"diskSizeMB"`
	EnvdVersion string    `json:"envdVersion"`
	CreatedAt   time.Time `json:"createdAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
}

// templateInfo has the build's fields both where a list has them and where a single template does.
type templateInfo struct {
	build
	DefaultBuild build    `json:"defaultBuild"`
	TemplateID   string   `json:"templateID"`
	Names        []string `json:"names"`
	Public       bool     `json:"public"`
	IsDefault    bool     `json:"isDefault"`
	BuildStatus  string   `json:"buildStatus"`
	BuildCount   int      `json:"buildCount"`
	SpawnCount   int      `json:"spawnCount"` // is not counted

	// The Python SDKs fail without these, which stay empty.
	Aliases       [0]string  `json:"aliases"`
	CreatedBy     *none      `json:"createdBy"`
	LastSpawnedAt *time.Time `json:"lastSpawnedAt"`
}

func (c *call) describeTemplate(name string) (templateInfo, error) {
	t, err := c.template(name)
	if err != nil {
		return templateInfo{}, err
	}
	profile, err := c.Config.Profile(t.profile)
	digest := sha256.Sum256([]byte(t.name))
	only := build{
		size: sizeOf(profile.Limits), DiskSizeMB: int64(profile.Limits.Disk >> 20),
		BuildID: uuid.UUID(digest[:]), Status: "ready", Tags: []string{"default"}, EnvdVersion: daemonVersion, CreatedAt: t.created.UTC(), UpdatedAt: t.created.UTC(),
	}
	return templateInfo{
		build: only, DefaultBuild: only, TemplateID: t.name, Names: []string{t.name},
		IsDefault: slices.Contains(builtinTemplates, t.name), BuildStatus: only.Status, BuildCount: 1,
	}, err
}

func getTemplate(c *call) error {
	info, err := c.describeTemplate(c.request.PathValue("name"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, info)
}

// listTemplates gives the profiles, by name. Snapshots have a list of their own.
func listTemplates(c *call) error {
	query := c.request.URL.Query()
	limit, err := pageSize(query)
	if err != nil {
		return err
	}
	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(builtinTemplates, c.Config.ProfileNames()))))
	first, _ := slices.BinarySearch(names, query.Get("nextToken"))
	if names = names[first:]; len(names) > limit {
		c.writer.Header().Set("X-Next-Token", names[limit])
		names = names[:limit]
	}
	page := make([]templateInfo, len(names))
	for i, name := range names {
		if page[i], err = c.describeTemplate(name); err != nil {
			return err
		}
	}
	return c.reply(http.StatusOK, page)
}

// listBuilds has the route /templates/{name}/{part}, since a ServeMux cannot rank /templates/{name}/builds and /templates/aliases/{name}.
func listBuilds(c *call) error {
	if c.request.PathValue("part") != "builds" {
		return refuseBuilds(c)
	}
	info, err := c.describeTemplate(c.request.PathValue("name"))
	if err != nil {
		return err
	}
	admits := func(filter, value string) bool {
		wanted := strings.Join(c.request.URL.Query()[filter], ",")
		return wanted == "" || slices.Contains(strings.Split(wanted, ","), value)
	}
	page := []build{}
	if admits("statuses", info.Status) && admits("tags", info.Tags[0]) {
		page = append(page, info.build)
	}
	return c.reply(http.StatusOK, page)
}
