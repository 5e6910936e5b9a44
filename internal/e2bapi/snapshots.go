package e2bapi

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/session"
)

type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func describeSnapshot(snapshot session.Snapshot) snapshotInfo {
	info := snapshotInfo{SnapshotID: snapshot.Name, Names: []string{}}
	if !strings.Contains(snapshot.Name, ":") {
		info.SnapshotID += ":default"
	}
	if snapshot.Named {
		info.Names = append(info.Names, info.SnapshotID)
	}
	return info
}

func (c *call) isProfile(name string) bool {
	return slices.Contains(builtinTemplates, name) || slices.Contains(c.Config.ProfileNames(), name)
}

func createSnapshot(c *call) error {
	var request struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := cmp.Or(c.read(&request), c.checkCopyable(request.Memory)); err != nil {
		return err
	}
	name := untagged(request.Name)
	if c.isProfile(name) {
		return fault.New(fault.Exists, "a template is already named %q", name).Fix("choose another name")
	}
	snapshot, err := c.sandbox.Snapshot(c.ctx, name)
	if err != nil {
		return err
	}
	c.entry.Detail = snapshot.Name
	return c.reply(http.StatusCreated, describeSnapshot(snapshot))
}

func listSnapshots(c *call) error {
	query := c.request.URL.Query()
	limit, err := pageSize(query)
	if err != nil {
		return err
	}
	before, err := strconv.ParseInt(cmp.Or(query.Get("nextToken"), "0"), 10, 64)
	if err != nil {
		return fault.New(fault.Invalid, "nextToken is not one that a page gave")
	}
	from, name := query.Get("sandboxID"), untagged(query.Get("name"))
	snapshots := slices.DeleteFunc(c.Sessions.Snapshots(c.key.User), func(s session.Snapshot) bool {
		return from != "" && s.Session != from || name != "" && s.Name != name && !strings.HasPrefix(s.Name, name+":") || before != 0 && s.Created.UnixNano() >= before
	})
	if len(snapshots) > limit {
		snapshots = snapshots[:limit]
		c.writer.Header().Set("X-Next-Token", strconv.FormatInt(snapshots[limit-1].Created.UnixNano(), 10))
	}
	page := []snapshotInfo{}
	for _, snapshot := range snapshots {
		page = append(page, describeSnapshot(snapshot))
	}
	return c.reply(http.StatusOK, page)
}

func deleteSnapshot(c *call) error {
	name := untagged(c.request.PathValue("name"))
	if c.entry.Detail = name; c.isProfile(name) {
		return fault.New(fault.Denied, "the template %q is one of the server's profiles", name).Fix("ask the operator to remove it")
	}
	return c.Sessions.RemoveSnapshot(c.ctx, c.key.User, name)
}
