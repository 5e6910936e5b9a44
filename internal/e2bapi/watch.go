package e2bapi

import (
	"strings"

	"github.com/airlock-run/airlock/internal/guest/wire"
)

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

func eventOf(change wire.Change) *fileEvent {
	event := &fileEvent{Name: change.Name, Type: "EVENT_TYPE_" + strings.ToUpper(string(change.Kind))}
	if change.Entry != nil {
		event.Entry = entryOf(*change.Entry)
	}
	return event
}

type watchMessage struct {
	Start      *none      `json:"start,omitempty"`
	Filesystem *fileEvent `json:"filesystem,omitempty"`
	Keepalive  *none      `json:"keepalive,omitempty"`
}

// watcher names a watch that is polled, as the synchronous Python SDK does.
type watcher struct {
	ID string `json:"watcherId"`
}

func (c *call) watch(user account, request pathRequest, keep bool) (watcher, error) {
	id, release, err := user.files.Watch(c.ctx, wire.Watching{Path: request.Path, Recursive: request.Recursive, Entries: request.IncludeEntry, Keep: keep})
	if err == nil {
		c.later(release)
	}
	return watcher{id}, err
}

func watchDir(c *call, request pathRequest) error {
	w, err := onPath(func(c *call, user account, request pathRequest) (watcher, error) {
		return c.watch(user, request, false)
	})(c, request)
	if err == nil {
		err = c.beginStream(watchMessage{Start: &none{}}, watchMessage{Keepalive: &none{}})
	}
	for err == nil {
		var changes []wire.Change
		changes, err = c.guest.ReadWatch(c.ctx, w.ID, true)
		for i := 0; i < len(changes) && err == nil; i++ {
			err = c.send(watchMessage{Filesystem: eventOf(changes[i])}, i == len(changes)-1)
		}
	}
	return err
}

func createWatcher(c *call, user account, request pathRequest) (watcher, error) {
	return c.watch(user, request, true)
}

type eventsReply struct {
	Events []*fileEvent `json:"events,omitempty"`
}

func pollWatcher(c *call, w watcher) (reply eventsReply, _ error) {
	changes, err := c.guest.ReadWatch(c.ctx, w.ID, false)
	for _, change := range changes {
		reply.Events = append(reply.Events, eventOf(change))
	}
	return reply, err
}

func removeWatcher(c *call, w watcher) (none, error) { return none{}, c.guest.CloseWatch(c.ctx, w.ID) }
