package link

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// scripted returns a guest that answers each call with the same bytes, and then hangs up or stalls.
func scripted(t *testing.T, answer string, stall bool) *Guest {
	handler := func(ctx context.Context, stream *wire.Stream) {
		if _, _ = io.WriteString(stream, answer); stall {
			<-ctx.Done()
		}
	}
	near, far := net.Pipe()
	go func() {
		if conn, err := wire.Admit(far, wire.Verifier("token")); err == nil {
			conn.Serve(t.Context(), wire.Routes{
				string(wire.Run): handler, string(wire.Cancel): handler, string(wire.Processes): handler, string(wire.ReadFile): handler,
			})
		}
	}()
	guest, err := Connect(t.Context(), near, "token", nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = guest.Close() })
	return guest
}

func message(body string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(body)))) + body
}

func frame(kind api.FrameType, payload string) string { return string(rune(kind)) + message(payload) }

var started = message(`{"reply":{"id":"ab"}}`)

func TestExecRefusesAMisbehavingGuest(t *testing.T) {
	for name, test := range map[string]struct {
		answer string
		want   fault.Kind
	}{
		"no reply":        {"", fault.Unavailable},
		"oversized reply": {"\xff\xff\xff\xff", fault.TooLarge},
		"short reply":     {started[:9], fault.Unavailable},
		"not JSON":        {message("<html>"), fault.Unavailable},
		"too many values": {message(`{"reply":{"id":"ab","argv":[` + strings.Repeat("0,", 2<<20) + `0]}}`), fault.TooLarge},
		"id as a path":    {message(`{"reply":{"id":"a/../b"}}`), fault.Unavailable},
		"borrowed kind":   {message(`{"error":{"code":"unauthenticated","message":"` + strings.Repeat("x", 1<<20) + `"}}`), fault.Internal},
		"no exit":         {started + frame(api.FrameStdout, "x"), fault.Unavailable},
		"oversized frame": {started + "\x02\xff\xff\xff\xff", fault.Unavailable},
		"server's frame":  {started + frame(api.FrameError, `{}`), fault.Unavailable},
		"negative gap":    {started + frame(api.FrameGap, `-1`), fault.Unavailable},
		"impossible code": {started + frame(api.FrameExit, `{"code":256,"reason":"exited"}`), fault.Unavailable},
		"unknown reason":  {started + frame(api.FrameExit, `{"code":0,"reason":"x"}`), fault.Unavailable},
	} {
		_, err := scripted(t, test.answer, false).Exec(t.Context(), api.ExecRequest{})
		if !fault.Is(err, test.want) || errors.Is(err, io.EOF) || len(err.Error()) > 16<<10 {
			t.Errorf("%s: got %.200v of kind %s", name, err, fault.KindOf(err))
		}
	}
}

func TestExecGivesUpOnAStalledGuest(t *testing.T) {
	for _, answer := range []string{"", started[:6], started, started + frame(api.FrameStdout, "abc")[:6]} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if _, err := scripted(t, answer, true).Exec(ctx, api.ExecRequest{}); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("after %q: got %v", answer, err)
			}
		})
	}
}

func TestATimeoutHoldsAgainstAStalledGuest(t *testing.T) {
	for _, answer := range []string{"", started, started + frame(api.FrameStdout, "abc")} {
		synctest.Test(t, func(t *testing.T) {
			request, began := api.ExecRequest{Timeout: api.Duration(time.Hour)}, time.Now()
			_, err := scripted(t, answer, true).Exec(t.Context(), request)
			if !errors.Is(err, errOverdue) || time.Since(began) != time.Hour+timeoutPatience {
				t.Errorf("after %q: got %v in %s", answer, err, time.Since(began))
			}
		})
	}
}

func TestListsAreBounded(t *testing.T) {
	answer := message(`{"reply":[` + strings.Repeat("{},", wire.MaxList) + `{}]}`)
	if _, err := scripted(t, answer, false).Processes(t.Context()); !fault.Is(err, fault.TooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestFileHasTheAnnouncedLength(t *testing.T) {
	for sent, wantError := range map[string]bool{"ab": true, "abc": false, "abcdef": false} {
		file, err := scripted(t, message(`{"reply":{"size":3}}`)+sent, false).ReadFile(t.Context(), "file", 0, 0)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(file); (err != nil) != wantError || string(got) != sent[:min(len(sent), 3)] {
			t.Errorf("sent %q: got %q, %v", sent, got, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(frame(api.FrameStdout, "out") + frame(api.FrameStderr, "") + frame(api.FrameExit, `{"code":3,"reason":"exited"}`))
	f.Add(frame(api.FrameGap, "12"))
	f.Fuzz(func(t *testing.T, frames string) {
		result, err := scripted(t, started+frames, false).Exec(t.Context(), api.ExecRequest{MaxOutput: 4})
		if len(result.Stdout.Head)+len(result.Stdout.Tail) > 4 || err == nil && checkExit(result.Exit) != nil {
			t.Errorf("got %+v, %v", result, err)
		}
	})
}
