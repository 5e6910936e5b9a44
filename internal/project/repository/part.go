package repository

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/internal/patch"
)

// maxPartCommits is how much history a part of a repository gets.
const maxPartCommits = 1000

// partHistory writes a history that holds only the project's directory, so that the rest
// of the repository stays out of the sandbox. One head always gives the same commits.
// It returns the last, or "" if the directory was never committed.
func (r *Repository) partHistory(ctx context.Context, work git, head string) (string, error) {
	commits, err := readCommits(ctx, work, "--first-parent", "--max-count="+strconv.Itoa(maxPartCommits), head, "--", ":(literal)"+r.prefix)
	if err != nil || len(commits) == 0 {
		return "", err
	}
	var names []string
	for _, c := range commits {
		names = append(names, c.id+":"+r.prefix)
	}
	found, err := work.feed(ctx, lines(names), "cat-file", "--batch-check=%(objectname)")
	if err != nil {
		return "", err
	}
	var script strings.Builder
	for _, c := range commits {
		script.WriteString(c.header("refs/part", ":1") + "deleteall\n")
		var id string
		if id, found, _ = strings.Cut(found, "\n"); isObjectID(id) { // else the commit removed the directory
			fmt.Fprintf(&script, "M 040000 %s \"\"\n", id)
		}
	}
	return importCommits(ctx, work, script.String(), ":1")
}

// graft makes commits of the project's directory alone into commits of the whole repository, on top of head.
func (r *Repository) graft(ctx context.Context, work git, tip, base, head string) (string, error) {
	commits, err := readCommits(ctx, work, append([]string{"--topo-order"}, since(base, tip)...)...)
	if err != nil || len(commits) == 0 {
		return head, err
	}
	var script strings.Builder
	marks := map[string]string{}
	for i, c := range commits {
		marks[c.id] = ":" + strconv.Itoa(i+1)
		script.WriteString("reset refs/graft\n" + c.header("refs/graft", marks[c.id]))
		keyword := "from"
		for n, parent := range append(strings.Fields(c.parents), "") {
			// Whatever part of the earlier history a commit builds on, it lands on head.
			if target := marks[parent]; target != "" || n == 0 && head != "" {
				fmt.Fprintln(&script, keyword, cmp.Or(target, head))
				keyword = "merge"
			}
		}
		fmt.Fprintf(&script, "M 040000 %s %s\n", c.tree, patch.Quote(strings.TrimSuffix(r.prefix, "/")))
	}
	return importCommits(ctx, work, script.String(), marks[tip])
}

type commit struct{ id, tree, parents, author, committer, message string }

// readCommits returns what git log selects, oldest first.
func readCommits(ctx context.Context, work git, selection ...string) ([]commit, error) {
	const format, fields = "--format=%H%x00%T%x00%P%x00%an <%ae> %ad%x00%cn <%ce> %cd%x00%B", 6
	log, err := work.run(ctx, append([]string{"log", "-z", "--reverse", "--date=raw", format}, selection...)...)
	var commits []commit
	for f := range slices.Chunk(strings.Split(log, "\x00"), fields) {
		if len(f) == fields {
			commits = append(commits, commit{f[0], f[1], f[2], f[3], f[4], f[5]})
		}
	}
	return commits, err
}

// header starts the commit in a script for git fast-import.
func (c commit) header(ref, mark string) string {
	return fmt.Sprintf("commit %s\nmark %s\nauthor %s\ncommitter %s\ndata %d\n%s\n", ref, mark, c.author, c.committer, len(c.message), c.message)
}

func importCommits(ctx context.Context, work git, script, lastMark string) (string, error) {
	return work.feed(ctx, script+"\nget-mark "+lastMark+"\n", "fast-import", "--quiet", "--date-format=raw-permissive")
}
