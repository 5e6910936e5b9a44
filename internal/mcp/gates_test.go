package mcp

import (
	"strconv"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tool"
)

func TestNoNumberOfConnectionsClearsATaint(t *testing.T) {
	reader := func(n int) remembered {
		return remembered{strconv.Itoa(n), tool.State{Tainted: true, Addresses: []string{"https://example.com/"}}}
	}
	var all []remembered
	for n := range maxTainted {
		all = testenv.Must(withLatest(all, reader(n)))
	}
	testenv.Same(t, remembered{"0", tool.State{Tainted: true}}, all[0])
	testenv.Same(t, reader(maxTainted-withAddresses), all[maxTainted-withAddresses])
	if _, err := withLatest(all, reader(maxTainted)); !fault.Is(err, fault.Exhausted) {
		t.Errorf("one connection too many: %v", err)
	}
	testenv.Same(t, maxTainted, len(testenv.Must(withLatest(all, reader(0)))))
}
