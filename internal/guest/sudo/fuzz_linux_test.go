package sudo

import (
	"slices"
	"strings"
	"testing"
)

func FuzzArguments(f *testing.F) {
	for _, seed := range []string{"-u www -- id -u", "-iEuroot", "--user=builder --preserve-env=A A=b env", "-p", "-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		if o, err := parse(slices.Clone(args)); err == nil && !slices.Equal(o.command, args[len(args)-len(o.command):]) {
			t.Errorf("the command %q is not the end of the arguments", o.command)
		}
	})
}
