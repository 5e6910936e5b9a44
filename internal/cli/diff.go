package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/tree"
)

func (a *app) diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [SESSION] [-- PATH...]",
		Short: "Show what a session changed, as a patch",
		Long: `Show what changed in a session's workspace since setup, less what is ignored or
already applied. In a pipe or a file, it is a patch that git apply takes.
SESSION may be left out when just one session of this directory has changes.`,
		Example:           "  airlock diff\n  airlock diff dev --stat\n  airlock diff dev -- src > src.patch",
		Args:              arguments("[SESSION]", "[PATH...]"),
		ValidArgsFunction: a.completeSession,
	}
	stat := cmd.Flags().Bool("stat", false, "list the files, with counts of lines")
	asJSON, dir := jsonFlag(cmd), dirFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		ctx := cmd.Context()
		ref, paths, err := sessionAndPaths(cmd, args)
		if err != nil {
			return err
		}
		a.busy("looking for changes")
		defer a.busy("")
		session, err := a.chooseSession(ctx, c, ref, *dir)
		if err != nil {
			return err
		}
		options := client.ChangeOptions{Paths: paths, Stat: *stat || *asJSON}
		changes, err := c.Changes(ctx, session.ID, options)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(a.stdout, changes)
		}
		a.noticeOmissions(changes)
		if len(changes.Changes) == 0 {
			return nil
		}
		if *stat {
			return printStat(a.stdout, changes.Changes)
		}
		options.Tree = changes.Tree
		text, err := c.Patch(ctx, session.ID, options)
		if err != nil {
			return err
		}
		defer text.Close()
		if isTerminal(os.Stdout) {
			return showPatch(a.stdout, text, os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
		}
		_, err = io.Copy(a.stdout, text)
		return err
	})
	return cmd
}

// changeLetter is git's letter for a change, or "" for one that concerns only a directory.
func changeLetter(c tree.Change) string {
	before, after := c.Old != nil && c.Old.Kind != tree.Dir, c.New != nil && c.New.Kind != tree.Dir
	switch {
	case before && after:
		return "M"
	case before:
		return "D"
	case after:
		return "A"
	}
	return ""
}

func printStat(w io.Writer, changes []api.Change) error {
	var rows [][]string
	added, deleted := 0, 0
	for _, listed := range changes {
		change, err := tree.ChangeOf(listed)
		if err != nil {
			return err
		}
		size := fmt.Sprintf("+%d -%d", listed.Added, listed.Deleted)
		if listed.Binary {
			size = "binary"
		}
		if letter := changeLetter(change); letter != "" {
			rows = append(rows, []string{letter, showPath(change.Path), size})
		}
		added, deleted = added+listed.Added, deleted+listed.Deleted
	}
	if err := printTable(w, rows); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "%s changed, %s(+), %s(-)\n", counted(len(rows), "file"), counted(added, "insertion"), counted(deleted, "deletion"))
	return err
}

// showPatch writes a patch for a person to review. Nothing in it can steer the terminal, and so hide a line.
func showPatch(w io.Writer, patch io.Reader, colour bool) error {
	colours := map[byte]string{'+': "32", '-': "31", '@': "36", 'd': "1"}
	in, out := bufio.NewReaderSize(patch, tree.StreamBuffer), bufio.NewWriter(w)
	var first byte
	for midLine, binary := false, false; ; {
		piece, err := in.ReadSlice('\n')
		if !midLine && len(piece) > 0 {
			first, binary = piece[0], binary && !bytes.HasPrefix(piece, []byte("diff --git "))
		}
		if !binary {
			text, ended := strings.CutSuffix(string(piece), "\n")
			binary = !midLine && text == "GIT binary patch"
			cells := strings.Split(text, "\t")
			for i, cell := range cells {
				cells[i] = printable(cell)
			}
			if text = strings.Join(cells, "\t"); colour && text != "" && colours[first] != "" {
				text = "\x1b[" + colours[first] + "m" + text + "\x1b[m"
			}
			if ended {
				text += "\n"
			}
			if _, err := out.WriteString(text); err != nil {
				return err
			}
		}
		if midLine = errors.Is(err, bufio.ErrBufferFull); errors.Is(err, io.EOF) {
			return out.Flush()
		} else if err != nil && !midLine {
			return errors.Join(err, out.Flush())
		}
	}
}
