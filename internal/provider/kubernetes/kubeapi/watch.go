package kubeapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	"github.com/airlock-run/airlock/internal/sleep"
)

const rewatchPause = time.Second

// Watch calls done with each chosen object, and again at each change, until it
// returns true. gone marks an object's last state; the object is nil if none is
// there at all. Watch rides out broken connections and restarts of the API server.
func (c Collection[T]) Watch(ctx context.Context, selector Selector, done func(object *T, gone bool) bool) error {
	for {
		finished, err := c.watchOnce(ctx, selector, done)
		if code := Code(err); finished || code == http.StatusForbidden || code == http.StatusUnauthorized {
			return err
		}
		if err := sleep.For(ctx, rewatchPause); err != nil {
			return err
		}
	}
}

// Await is Watch for the object of one name.
func (c Collection[T]) Await(ctx context.Context, name string, done func(object *T, gone bool) bool) error {
	return c.Watch(ctx, Selector{Fields: "metadata.name=" + name}, done)
}

func (c Collection[T]) watchOnce(ctx context.Context, selector Selector, done func(*T, bool) bool) (finished bool, _ error) {
	path := c.path + selector.query()
	found, err := c.client.call[list[T]](ctx, http.MethodGet, path, nil)
	if err != nil {
		return false, err
	}
	if len(found.Items) == 0 && done(nil, true) {
		return true, nil
	}
	for i := range found.Items {
		if done(&found.Items[i], false) {
			return true, nil
		}
	}
	response, err := c.client.send(ctx, http.MethodGet, path+"&watch=1&resourceVersion="+url.QueryEscape(found.ResourceVersion), nil)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	for changes := json.NewDecoder(response.Body); ; {
		var change struct {
			Type   string `json:"type"`
			Object T      `json:"object"`
		}
		if err := changes.Decode(&change); err != nil || change.Type == "ERROR" {
			return false, err
		}
		if done(&change.Object, change.Type == "DELETED") {
			return true, nil
		}
	}
}
