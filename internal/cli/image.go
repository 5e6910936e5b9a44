package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/imageref"
)

func (a *app) imageCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "image",
		Short:   "Manage the OCI images that the provider native keeps",
		Long:    "Manage the OCI images that the provider native keeps. A session pulls its image\nwhen it first needs it. Other providers leave images to their engine.",
		Example: "  airlock image pull python:3.12",
	},
		a.imageListCommand(),
		a.imagePullCommand(),
		a.imageRemoveCommand(),
	)
}

func (a *app) imageListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the images, most recently used first", Example: "  airlock image ls", Args: arguments()}
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		images, err := c.Images(cmd.Context())
		if err != nil {
			return err
		}
		return printList(a.stdout, *asJSON, images, []string{"ID", "NAMES", "SIZE", "USED"}, func(image api.Image) []string {
			used := relativeTime(image.Used)
			if image.InUse {
				used = "in use"
			}
			id := fmt.Sprintf("%.12s", strings.TrimPrefix(image.ID, "sha256:"))
			return []string{id, cmp.Or(strings.Join(image.Names, ", "), "-"), units.BytesSize(float64(image.Size)), used}
		})
	})
	return cmd
}

func (a *app) imagePullCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "pull IMAGE...",
		Short:   "Fetch images, or follow their tags, and print their ids",
		Example: "  airlock image pull python:3.12 ./saved.tar",
		Args:    arguments("IMAGE..."),
		RunE: a.eachImage(func(cmd *cobra.Command, c *client.Client, image string) error {
			id, err := c.PullImage(cmd.Context(), image, a.busy)
			if a.busy(""); err == nil {
				_, err = fmt.Fprintln(a.stdout, printable(id))
			}
			return err
		}),
	}
}

func (a *app) imageRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm IMAGE...",
		Short:   "Remove images that no session needs, by name or id",
		Example: "  airlock image rm python:3.11",
		Args:    arguments("IMAGE..."),
		RunE: a.eachImage(func(cmd *cobra.Command, c *client.Client, image string) error {
			return c.RemoveImage(cmd.Context(), image)
		}),
	}
}

// eachImage acts on every argument, even if some fail.
func (a *app) eachImage(act func(*cobra.Command, *client.Client, string) error) func(*cobra.Command, []string) error {
	return a.withClient(func(cmd *cobra.Command, c *client.Client, images []string) error {
		dir, err := os.Getwd()
		for _, image := range images {
			err = errors.Join(err, act(cmd, c, imageref.Absolute(image, dir)))
		}
		return err
	})
}
