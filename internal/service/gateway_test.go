package service

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
)

func TestBadNetworkSettingsNameTheirKey(t *testing.T) {
	for key, settings := range map[string]config.Network{
		"network.proxy":   {Proxy: "socks5://user:password@proxy.test"},
		"network.direct":  {Direct: []string{"a b c"}},
		"network.private": {Private: []string{"10.0.0.1"}},
		"network.ca_file": {CAFile: "gateway_test.go"},
	} {
		_, err := newGateway(settings, slog.New(slog.DiscardHandler))
		if err == nil || fault.HintOf(err) == "" || !strings.Contains(err.Error(), key) || strings.Contains(fault.Describe(err), "password") {
			t.Errorf("%s: got %v", key, err)
		}
	}
}

func TestNoProxyIsReadAsOtherProgramsReadIt(t *testing.T) {
	if got, want := fmt.Sprint(noProxyRules(" .corp.test,10.0.0.0/8, <local>,,")), "[corp.test *.corp.test 10.0.0.0/8]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
