package session

import (
	"bytes"
	"cmp"
	"context"
	"net/url"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/workspace"
)

// cloneScript takes the URL, the ref, and the URL's scheme and host. The password
// reaches git through a helper that only this command line names, for only that host.
const cloneScript = `set -e
exec 2>&1
command -v git >/dev/null || exit 127
url=$1 ref=$2 site=$3
helper='!f() { printf "username=%s\npassword=%s\n" "$AIRLOCK_GIT_USER" "$AIRLOCK_GIT_PASSWORD"; }; f'
git() { command git ${AIRLOCK_GIT_USER:+-c "credential.$site.helper=$helper"} -c advice.detachedHead=false "$@"; }
git clone --quiet --no-checkout --template= -- "$url" .
if [ -z "$ref" ]; then
	git checkout --quiet
elif git show-ref --quiet --verify "refs/remotes/origin/$ref"; then
	git checkout --quiet -B "$ref" "refs/remotes/origin/$ref" --
elif git rev-parse --quiet --verify "$ref^{commit}" >/dev/null; then
	git checkout --quiet --detach "$ref" --
else
	git fetch --quiet origin "$ref"
	git checkout --quiet --detach FETCH_HEAD --
fi
git submodule --quiet update --init --recursive
mkdir -p ` + setupDir + `
git rev-parse --verify HEAD >` + commitFile

const (
	commitFile  = setupDir + "/commit"
	maxCloneLog = 2 << 10
)

// isSeeded reports whether a plan's files are first made in a sandbox: from the image, or by a clone.
func isSeeded(p *plan.Plan) bool { return p.Repo != "" || p.Seed }

// source returns the files that a session starts from, and records which of them count as tracked.
func (s *Session) source(ctx context.Context, h host, secrets *plan.Secrets) (workspace.Snapshot, error) {
	_, rec := s.view()
	source, tracked := workspace.Snapshot{Workspace: rec.Plan.Tree}, rec.Plan.Tree
	lib, err := s.Library()
	if err != nil {
		return source, err
	}
	uploaded, err := lib.Manifest(rec.Plan.Tree)
	if err != nil {
		return source, err
	}
	if limit := rec.Plan.Limits.Disk; limit > 0 && uploaded.Size() > int64(limit) {
		return source, fault.New(fault.Exhausted, "the project's files hold more than the disk limit of %s", limit).Fix("raise --disk, or name large files in .airlockignore")
	}
	if isSeeded(&rec.Plan) {
		if source, err = s.seed(ctx, h, secrets); err != nil {
			return source, err
		}
		if source.Workspace == "" && len(uploaded) == 0 {
			s.emit(api.EventNotice, "the workspace is empty, since the image has nothing in %s; --dir copies a project there", rec.Plan.Workdir)
		}
		// An image may hold build products, which its own ignore files name.
		if tracked = source.Workspace; rec.Plan.Repo == "" {
			tracked, err = lib.WithoutIgnored(tracked)
		}
		for _, id := range []*string{&tracked, &source.Workspace} {
			if err == nil {
				*id, err = lib.Overlay(*id, uploaded)
			}
		}
	}
	s.update(func() { s.rec.Files.Baseline.Source = tracked })
	return source, err
}

// seed has a sandbox under setup's policy make the session's first files.
func (s *Session) seed(ctx context.Context, h host, secrets *plan.Secrets) (workspace.Snapshot, error) {
	var none workspace.Snapshot
	if err := s.makeVolume(ctx, h); err != nil {
		return none, err
	}
	b, err := s.startSandbox(ctx, h, api.PhaseSetup)
	if err != nil {
		return none, err
	}
	defer b.disconnect()
	if _, rec := s.view(); rec.Plan.Repo != "" {
		if err := s.clone(ctx, b, secrets); err != nil {
			return none, err
		}
	}
	got, err := s.capture(ctx, b, nil)
	if err != nil {
		return none, err
	}
	if len(got.Skipped) > 0 {
		s.emit(api.EventNotice, "the workspace leaves out %s", listSome(describeSkipped(got.Skipped)))
	}
	b.disconnect()
	return got.Snapshot, s.removeSandbox(ctx, sandbox.Killed)
}

// splitRepo splits URL@REF, which has no credentials in it.
func splitRepo(repo string) (address *url.URL, ref string, err error) {
	text, escaped, _ := strings.CutLast(repo, "@")
	ref, err = url.PathUnescape(escaped)
	if err != nil || strings.HasPrefix(ref, "-") || strings.ContainsAny(ref, ": \x00") {
		return nil, "", fault.New(fault.Invalid, "%.80q is not a branch, a tag or a commit", ref).Fix("write https://HOST/PATH@REF")
	}
	address, err = url.Parse(text)
	return address, ref, err
}

func (s *Session) clone(ctx context.Context, b *box, secrets *plan.Secrets) error {
	_, rec := s.view()
	address, ref, err := splitRepo(rec.Plan.Repo)
	if err != nil {
		return err
	}
	if rec.Plan.Seed { // the clone takes the place of the image's files
		if err := s.restore(ctx, b, workspace.Snapshot{}); err != nil {
			return err
		}
	}
	s.status("cloning " + address.String())
	env := map[string]string{"GIT_TERMINAL_PROMPT": "0"}
	if user := secrets.RepoUser; user != nil {
		env["AIRLOCK_GIT_PASSWORD"], _ = user.Password()
		env["AIRLOCK_GIT_USER"] = cmp.Or(user.Username(), "git")
	}
	argv := []string{"/bin/sh", "-c", cloneScript, "sh", address.String(), ref, address.Scheme + "://" + address.Host}
	masker, log := secrets.Masker(), link.NewCapture(maxCloneLog)
	exit, err := s.streamSetup(ctx, b, api.Command{Argv: argv, Env: env, Timeout: rec.Plan.Setup.Timeout}, masker, log)
	switch {
	case err != nil:
		return err
	case exit.Code == api.ExitNotFound:
		return fault.New(fault.Unsupported, "cloning needs git and /bin/sh, and the image lacks one").Fix("choose another image, or clone it yourself and use --dir")
	case exit.Code != 0:
		return fault.New(fault.Invalid, "clone %s: git failed with %s: %q", rec.Plan.Repo, describeExit(exit), bytes.TrimSpace(log.Output().Bytes())).
			Fix("check the address and the ref; a host on a private address, or any host when there are secrets, needs --setup-allow")
	}
	if err := killAll(ctx, b); err != nil {
		return err
	}
	text, err := readSmallFile(ctx, b.Guest, commitFile, 128)
	commit := string(bytes.TrimSpace(text))
	if err != nil || commit == "" || strings.Trim(commit, "0123456789abcdef") != "" {
		return cmp.Or(err, error(fault.New(fault.Unavailable, "git named no commit for %s", rec.Plan.Repo)))
	}
	s.update(func() { s.rec.Files.Commit = commit })
	s.emit(api.EventNotice, "cloned %s at %s", rec.Plan.Repo, commit)
	return nil
}
