package repository

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
)

// maxPublished bounds the pack, and each Git LFS object, that a sandbox hands over.
const maxPublished = 4 << 30

// exportScript prints the id of a commit with all of the work, then a pack of what that adds to $1.
// It works on a copy of the index, which knows the files that were hidden and not deleted.
// An entry below a new nested repository makes git add its files, and not a commit that only the sandbox has.
const exportScript = `set -e
test -d .git || { echo "the workspace has no .git" >&2; exit 1; }
export GIT_INDEX_FILE="$PWD/.git/index.publish$$"
trap 'rm -f "$GIT_INDEX_FILE"' EXIT
test ! -e .git/index || cp -p .git/index "$GIT_INDEX_FILE"
nested() { git ls-files -z --others --exclude-standard | tr '\n\0' '?\n' | grep '/$'; }
last=
while dirs=$(nested) && test "$dirs" != "$last"; do
	last=$dirs
	printf '%s\n' "$dirs" | sed "s|.*|100644 $(git hash-object --stdin </dev/null)	&.airlock-none|" | tr '\n' '\0' | git update-index -z --index-info
done
git add --all >&2
tree=$(git write-tree)
tip=$(git rev-parse --quiet --verify HEAD) || true
if test -z "$tip" || test "$tree" != "$(git rev-parse "$tip^{tree}")"; then
	git var GIT_COMMITTER_IDENT >/dev/null 2>&1 || export GIT_AUTHOR_NAME=Airlock GIT_COMMITTER_NAME=Airlock EMAIL=user@airlock.invalid
	tip=$(git commit-tree ${tip:+-p "$tip"} -m "$2" "$tree")
fi
if test -n "$1" && git diff --raw --ignore-submodules=none "$1" | grep -q '^:160000 160000'; then
	echo "work inside submodules is not on the branch; bring it back with airlock apply" >&2
fi
if git ls-files -v | grep -q '^[Sa-z]'; then
	git read-tree "$tree"
	unseen=$(git diff --name-only --diff-filter=MT --ignore-submodules)
	test -z "$unseen" || echo "git is told to pass over these files, so their changes are not on the branch; airlock apply brings them back:" "$unseen" >&2
fi
others=$(git for-each-ref --format='%(refname:short)' --no-merged "$tip" refs/heads refs/stash)
test -z "$others" || echo "only what is checked out is published; the session has more in:" $others >&2
echo "$tip"
printf '%s\n' "$tip" ${1:+"^$1"} | git pack-objects --revs --stdout --quiet`

// Sandbox is where the work is. All that it returns is hostile.
type Sandbox interface {
	// Run runs a command in the workspace, and fails unless that succeeds.
	Run(ctx context.Context, argv []string, stdout io.Writer) error
	Open(ctx context.Context, path string) (io.ReadCloser, error)
}

// Publication asks for a branch.
type Publication struct {
	Branch  string
	Head    string // the repository's commit when the sandbox was filled; empty before the first
	Message string // of the commit that holds the uncommitted work
	From    Sandbox
}

// Publish puts a sandbox's commits, and then its uncommitted work, on a new branch, and returns
// how many commits that adds. Objects reach the repository only after git has checked them elsewhere.
func (r *Repository) Publish(ctx context.Context, p Publication) (commits int, err error) {
	if err := r.checkPublication(ctx, p); err != nil {
		return 0, err
	}
	config, err := r.readConfiguration(ctx)
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "airlock-publish-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	work, err := r.scratch(filepath.Join(dir, "git"), config.objectFormat())
	base := p.Head
	if err == nil && r.IsPart() && base != "" {
		base, err = r.partHistory(ctx, work, p.Head)
	}
	if err != nil {
		return 0, err
	}
	tip, err := receive(ctx, work, p, base)
	if err == nil && r.IsPart() {
		tip, err = r.graft(ctx, work, tip, base, p.Head)
	}
	if err != nil {
		return 0, err
	}
	added := lines(since(p.Head, tip))
	count, err := work.feed(ctx, added, "rev-list", "--count", "--stdin")
	if err != nil {
		return 0, err
	}
	if count == "0" {
		return 0, fault.New(fault.Conflict, "the session has no work to publish").Fix("see what it holds with `airlock diff`")
	}
	if err := r.fetchLargeFiles(ctx, work, added, p.From); err != nil {
		return 0, err
	}
	err = pipe(
		func(w io.Writer) error {
			return work.stream(ctx, strings.NewReader(added), w, "pack-objects", "--revs", "--stdout", "--quiet")
		},
		func(pack io.Reader) error { return r.git().stream(ctx, pack, io.Discard, "index-pack", "--stdin") },
	)
	if err != nil {
		return 0, err
	}
	if _, err := r.git().run(ctx, "update-ref", "-m", "airlock publish", "refs/heads/"+p.Branch, tip, ""); err != nil {
		return 0, fault.New(fault.Conflict, "make the branch %s: %w", p.Branch, err).Fix("choose another name with --branch")
	}
	return strconv.Atoi(count)
}

func (r *Repository) checkPublication(ctx context.Context, p Publication) error {
	ref := "refs/heads/" + p.Branch
	if _, err := r.git().run(ctx, "check-ref-format", ref); err != nil || p.Branch == "HEAD" || strings.HasPrefix(p.Branch, "-") {
		return fault.New(fault.Invalid, "%q cannot be the name of a branch", p.Branch).Fix("choose another with --branch")
	}
	taken, err := r.git().ask(ctx, "rev-parse", "--quiet", "--verify", ref)
	current, _ := r.git().ask(ctx, "symbolic-ref", "--quiet", "HEAD") // it has no ref before its first commit
	if taken != "" || current == ref {
		return fault.New(fault.Exists, "the branch %s already exists", p.Branch).Fix("choose another name with --branch")
	}
	if err != nil || p.Head == "" {
		return err
	}
	if isObjectID(p.Head) {
		if found, err := r.git().ask(ctx, "rev-parse", "--quiet", "--verify", p.Head+"^{commit}"); found != "" || err != nil {
			return err
		}
	}
	return fault.New(fault.NotFound, "%s lacks the commit %.64q that the session began with", r.top, p.Head).Fix("fetch it, or name the right repository with --dir")
}

// since returns the revisions that select tip's history, less that of a base if there is one.
func since(base, tip string) []string {
	if base == "" {
		return []string{tip}
	}
	return []string{tip, "^" + base}
}

// pipe runs a producer and a consumer together, and returns the first one's error that is not the other's doing.
func pipe(produce func(io.Writer) error, consume func(io.Reader) error) error {
	r, w := io.Pipe()
	produced := make(chan error, 1)
	go func() {
		err := produce(w)
		produced <- err
		_ = w.CloseWithError(err)
	}()
	err := consume(r)
	select {
	case failure := <-produced:
		return cmp.Or(failure, err)
	default:
		_ = r.Close()
		return cmp.Or(err, <-produced)
	}
}

// receive brings the sandbox's objects into the scratch repository, and returns their last commit.
func receive(ctx context.Context, work git, p Publication, base string) (tip string, err error) {
	err = pipe(
		func(w io.Writer) error {
			return p.From.Run(ctx, []string{"sh", "-c", exportScript, "publish", base, p.Message}, w)
		},
		func(r io.Reader) error {
			export := bufio.NewReader(r)
			line, _ := export.ReadSlice('\n') // what is not an id is refused below
			if tip = strings.TrimSpace(string(line)); !isObjectID(tip) {
				return fault.New(fault.Invalid, "the sandbox named no commit")
			}
			if err := work.stream(ctx, export, io.Discard, "index-pack", "--stdin", "--strict", "--max-input-size="+strconv.FormatInt(maxPublished, 10)); err != nil {
				return fault.New(fault.Invalid, "the session's commits are not sound: %w", err).Fix("take only the files, with `airlock apply`")
			}
			return nil
		},
	)
	if err != nil {
		return "", err
	}
	return work.run(ctx, "rev-parse", "--verify", tip+"^{commit}")
}
