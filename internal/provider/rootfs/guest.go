package rootfs

import (
	"debug/elf"
	"os"
	"slices"

	"github.com/airlock-run/airlock/internal/fault"
)

// InstallGuest is the command that installs a usable airlock-guest.
const InstallGuest = "CGO_ENABLED=0 go install github.com/airlock-run/airlock/cmd/...@latest"

// OpenGuest opens airlock-guest, and checks that it can start in any image. The caller closes the file.
func OpenGuest(path string) (*os.File, *elf.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, fault.New(fault.Unsupported, "airlock-guest is missing: %w", err).Fix("install it beside airlock: %s", InstallGuest)
	}
	program, err := elf.NewFile(file)
	switch {
	case err != nil:
		err = fault.New(fault.Unsupported, "%s is not a Linux program", path).Fix("install it again: %s", InstallGuest)
	case slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }):
		err = fault.New(fault.Unsupported, "%s is dynamically linked, so it cannot start inside an image", path).Fix("build it without cgo: %s", InstallGuest)
	default:
		return file, program, nil
	}
	_ = file.Close()
	return nil, nil, err
}
