package gateway

import (
	"strconv"
	"testing"

	"github.com/airlock-run/airlock/api"
)

func TestAFloodOfDenialsHidesNothingThatWasAllowed(t *testing.T) {
	var log Log
	for i := range maxEntries + 10 {
		log.Add(api.EgressDecision{Verdict: api.Denied, Host: strconv.Itoa(i) + ".test", Count: 1})
	}
	log.Add(api.EgressDecision{Verdict: api.Denied, Host: "0.test", Count: 1})
	log.Add(api.EgressDecision{Verdict: api.Allowed, Host: "a.test", Count: 1})
	if len(log.Decisions) != maxEntries+1 || log.Omitted != 10 || log.Decisions[0].Count != 2 || log.Decisions[maxEntries].Host != "a.test" {
		t.Errorf("%d entries, %d omitted, the first %+v", len(log.Decisions), log.Omitted, log.Decisions[0])
	}
}
