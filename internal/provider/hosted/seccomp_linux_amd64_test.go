package hosted

import (
	"flag"
	"testing"

	native "github.com/airlock-run/airlock/internal/provider/native/seccomp"
	"github.com/airlock-run/airlock/internal/testenv"
)

var update = flag.Bool("update", false, "rewrite seccomp-amd64.bpf")

func TestTheFilterIsFresh(t *testing.T) {
	filter, err := native.Filter()
	if err != nil {
		t.Fatal(err)
	}
	testenv.Generated(t, "seccomp-amd64.bpf", filter, *update)
}
