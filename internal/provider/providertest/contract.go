package providertest

import (
	"context"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/testenv"
)

func (f *Fixture) testContract(t *testing.T) {
	t.Run("Controls", f.testControls)
	t.Run("MissingResources", f.testMissing)
	t.Run("Lifecycle", f.testLifecycle)
	t.Run("NextSandboxOnAVolume", f.testNextSandbox)
	t.Run("CancelledCreate", f.testCancelledCreate)
	if f.Offers.Freeze {
		t.Run("Freeze", f.testFreeze)
	}
	if f.Offers.RootLayer && f.Image.NoRoot == "" {
		t.Run("RootLayer", f.testRootLayer)
	}
}

func (f *Fixture) testControls(t *testing.T) {
	if state := f.Control(api.ControlIsolation); state != api.Enforced {
		t.Errorf("isolation is %q, and may only be enforced", state)
	}
	for _, name := range []api.ControlName{api.ControlCPU, api.ControlMemory, api.ControlPids, api.ControlDisk} {
		if f.Control(name) == "" {
			t.Errorf("nothing is said of the control %s", name)
		}
	}
	for _, control := range f.Offers.Controls {
		if control.State == api.Absent && (control.Detail == "" || control.Fix == "") {
			t.Errorf("an absent control needs a cause and a fix: %+v", control)
		}
	}
}

func (f *Fixture) testMissing(t *testing.T) {
	ctx, spec := t.Context(), f.Spec(t)
	_, err := f.Connect(ctx, spec)
	WantFault(t, "Connect", err, fault.NotFound)
	_, err = f.Inspect(ctx, spec.Name)
	WantFault(t, "Inspect", err, fault.NotFound)
	WantFault(t, "Stop", f.Stop(ctx, spec.Name), fault.NotFound)
	testenv.Check(t, f.Remove(ctx, spec.Name))

	spec.Volume = f.Name()
	testenv.Check(t, f.RemoveVolume(ctx, spec.Volume))
	_, err = f.Create(ctx, spec)
	WantFault(t, "Create without its volume", err, fault.NotFound)
	if _, made := f.Listed(t, provider.KindVolume, spec.Volume); made {
		t.Error("Create made the missing volume anew")
	}
	if _, left := f.Listed(t, provider.KindSandbox, spec.Name); left {
		t.Error("a failed Create left its sandbox")
	}
}

func (f *Fixture) testLifecycle(t *testing.T) {
	ctx, spec := t.Context(), f.Spec(t)
	s := f.Start(t, spec)
	s.Want(t, `pwd; ls -A /workspace; echo w >kept; echo h >~/kept`, "/workspace")
	sleeper, err := s.Start(ctx, Command("sleep", "7001"))
	testenv.Check(t, err)

	// Listing, and only one's own.
	listed, _ := f.Listed(t, provider.KindSandbox, spec.Name)
	if got, want := listed.Labels, spec.Labels; listed.State != provider.Running || got.Session != want.Session || got.Phase != want.Phase || !got.Created.Equal(want.Created) {
		t.Errorf("listed as %+v, want it running with %+v", listed, want)
	}
	if volume, _ := f.Listed(t, provider.KindVolume, spec.Volume); volume.Labels.Created.Sub(spec.Labels.Created).Abs() > time.Minute {
		t.Errorf("the volume is listed as %+v", volume)
	}
	stranger := f.open(t, "x"+f.Installation[1:]+"0")
	if resources, err := stranger.List(ctx); err != nil || len(resources) > 0 {
		t.Errorf("another installation lists %+v, %v", resources, err)
	}
	testenv.Check(t, stranger.Close())

	// A new provider adopts it, with its commands running.
	testenv.Check(t, s.Close())
	f.Reopen(t)
	f.WantState(t, spec.Name, provider.Running)
	raw, err := f.Connect(ctx, spec)
	testenv.Check(t, err)
	if _, err := link.Connect(ctx, raw, "another token", nil); err == nil {
		t.Error("the guest admitted a server with the wrong token")
	}
	s = f.Attach(t, spec)
	if !s.Info.Configured || s.Info.Running != 1 || s.count(t, sleeper.Argv[1]) != 1 {
		t.Errorf("after adoption the guest says %+v, want its command still running", s.Info)
	}

	// Stopping ends processes and keeps files.
	for range 2 {
		testenv.Check(t, f.Stop(ctx, spec.Name))
		f.WantState(t, spec.Name, provider.Stopped)
	}
	waitClosed(t, s)
	f.Reopen(t)
	if listed, _ := f.Listed(t, provider.KindSandbox, spec.Name); listed.State != provider.Stopped || listed.Labels.Session != spec.Labels.Session {
		t.Errorf("a stopped sandbox is listed as %+v", listed)
	}
	s = f.Attach(t, spec)
	f.WantState(t, spec.Name, provider.Running)
	s.Want(t, `cat kept ~/kept`, "w\nh")
	if s.count(t, sleeper.Argv[1]) != 0 {
		t.Error("a command outlived Stop")
	}

	// Removal can be repeated, and takes the volume only when asked.
	for range 2 {
		testenv.Check(t, f.Remove(ctx, spec.Name))
	}
	waitClosed(t, s)
	_, err = f.Inspect(ctx, spec.Name)
	WantFault(t, "Inspect after Remove", err, fault.NotFound)
	if _, kept := f.Listed(t, provider.KindVolume, spec.Volume); !kept {
		t.Error("Remove took the volume")
	}
	for range 2 {
		testenv.Check(t, f.RemoveVolume(ctx, spec.Volume))
	}
	testenv.Eventually(t, "the sandbox and volume to leave the list", func() bool {
		_, sandbox := f.Listed(t, provider.KindSandbox, spec.Name)
		_, volume := f.Listed(t, provider.KindVolume, spec.Volume)
		return !sandbox && !volume
	})
}

func waitClosed(t *testing.T, s *Sandbox) {
	t.Helper()
	select {
	case <-s.Done():
	case <-time.After(patience):
		t.Fatal("the connection outlived its sandbox")
	}
}

// This is the step from setup to the agent phase.
func (f *Fixture) testNextSandbox(t *testing.T) {
	spec := f.Spec(t)
	first := f.Start(t, spec)
	first.Want(t, `echo w >kept; echo h >~/kept; mkdir -p closed/in; chmod 0 closed/in closed
		for dir in /tmp /var/tmp /dev/shm; do echo secret >$dir/left; done; sleep 7002 &`, "")
	const carried = `cat kept ~/kept; for dir in /tmp /var/tmp /dev/shm; do test ! -e $dir/left; done`

	replacement := f.Start(t, spec)
	waitClosed(t, first)
	replacement.Want(t, carried, "w\nh")
	if replacement.count(t, "7002") != 0 {
		t.Error("a process outlived the replacement of its sandbox")
	}

	testenv.Check(t, f.Remove(t.Context(), spec.Name))
	spec.Name = f.Name()
	f.Start(t, spec).Want(t, carried, "w\nh")
	testenv.Check(t, f.Remove(t.Context(), spec.Name))
	testenv.Check(t, f.RemoveVolume(t.Context(), spec.Volume))
}

func (f *Fixture) testCancelledCreate(t *testing.T) {
	spec := f.Spec(t)
	for _, after := range []time.Duration{0, time.Millisecond, 3 * time.Millisecond, 100 * time.Millisecond} {
		ctx, cancel := context.WithTimeout(t.Context(), after)
		raw, err := f.Create(ctx, spec)
		cancel()
		if err == nil {
			_ = raw.Close()
			testenv.Check(t, f.Remove(t.Context(), spec.Name))
		}
		testenv.Eventually(t, "a cancelled Create to leave nothing", func() bool {
			_, left := f.Listed(t, provider.KindSandbox, spec.Name)
			return !left
		})
	}
}

func (f *Fixture) testFreeze(t *testing.T) {
	ctx, spec, freezer := t.Context(), f.Spec(t), f.Provider.(provider.Freezer)
	s := f.Start(t, spec)
	s.Want(t, `sleep 7003 &`, "")
	testenv.Check(t, freezer.Freeze(ctx, spec.Name))
	f.WantState(t, spec.Name, provider.Frozen)
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if _, err := s.Processes(brief); err == nil {
		t.Error("a frozen guest answered")
	}
	testenv.Check(t, freezer.Thaw(ctx, spec.Name))
	f.WantState(t, spec.Name, provider.Running)
	testenv.Eventually(t, "the daemon to be there after Thaw", func() bool { return s.count(t, "7003") == 1 })

	testenv.Check(t, freezer.Freeze(ctx, spec.Name))
	testenv.Check(t, f.Stop(ctx, spec.Name))
	f.WantState(t, spec.Name, provider.Stopped)
	f.Attach(t, spec).Want(t, `echo ok`, "ok")
	testenv.Check(t, freezer.Freeze(ctx, spec.Name))
	testenv.Check(t, f.Remove(ctx, spec.Name))
	WantFault(t, "Freeze after Remove", freezer.Freeze(ctx, spec.Name), fault.NotFound)
}

// AsRoot returns a command that runs a script as the sandbox's root.
func AsRoot(script string) api.Command {
	command := Shell(script)
	command.Root = true
	return command
}

func (f *Fixture) testRootLayer(t *testing.T) {
	ctx, spec, committer, layer := t.Context(), f.Spec(t), f.Provider.(provider.Committer), f.Name()
	spec.Root, spec.Commit = true, true
	s := f.Start(t, spec)
	s.Output(t, AsRoot(`test "$(id -u)" = 0; mkdir -p /usr/local/bin; printf '#!/bin/sh\necho installed\n' >/usr/local/bin/added
		chmod 755 /usr/local/bin/added; echo setting >/etc/added; rm /bin/tac || rm /usr/bin/tac; echo secret >/tmp/left; echo w >kept`))
	const fileCapabilities = 0xfb // chown, dac_override, fowner, fsetid, kill, setgid, setuid
	if got := statusMask(t, s.Output(t, AsRoot(`cat /proc/self/status`)), "CapEff"); got&^fileCapabilities != 0 {
		t.Errorf("root has the capabilities %#x, beyond %#x", got, fileCapabilities)
	}
	const installed = `added; cat /etc/added; test ! -e /bin/tac; test ! -e /usr/bin/tac`
	testenv.Check(t, f.Stop(ctx, spec.Name))
	f.Attach(t, spec).Want(t, installed, "installed\nsetting")
	testenv.Check(t, f.Stop(ctx, spec.Name))
	testenv.Check(t, committer.Commit(ctx, spec.Name, layer, provider.Labels{Created: spec.Labels.Created}))
	testenv.Check(t, f.Remove(ctx, spec.Name))
	if _, ok := f.Listed(t, provider.KindLayer, layer); !ok {
		t.Error("the layer is not listed")
	}

	next := f.Spec(t)
	next.Layer = layer
	f.Start(t, next).Want(t, installed+`; test ! -e /tmp/left; test ! -e kept; id -u`, "installed\nsetting\n1000")
	testenv.Check(t, f.Remove(ctx, next.Name))
	for range 2 {
		testenv.Check(t, committer.RemoveLayer(ctx, layer))
	}
	_, err := f.Create(ctx, next)
	WantFault(t, "Create without its layer", err, fault.NotFound)
}
