package service

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/netrule"
)

// newGateway checks the [network] settings, and fills their gaps from the usual proxy variables.
func newGateway(settings config.Network, log *slog.Logger) (_ *gateway.Gateway, err error) {
	var options gateway.Options
	if options.Proxy, err = parseProxy(cmp.Or(settings.Proxy, os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy"))); err != nil {
		if settings.Proxy != "" {
			return nil, err
		}
		log.Warn("sandboxes do not use HTTPS_PROXY, which is not an http or https URL")
	}
	if options.Direct, err = netrule.ParseAll(settings.Direct); err != nil {
		return nil, fmt.Errorf("network.direct: %w", err)
	}
	if settings.Direct == nil {
		options.Direct = noProxyRules(cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")))
	}
	for _, text := range settings.Private {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fault.New(fault.Invalid, "network.private has %q, which is not a range", text).Fix("write one such as 10.1.0.0/16 or 10.1.2.3/32")
		}
		options.Private = append(options.Private, prefix)
	}
	if settings.CAFile != "" {
		if options.ExtraCA, err = readCertificates(settings.CAFile); err != nil {
			return nil, fault.New(fault.Invalid, "network.ca_file: %w", err).Fix("give the absolute path of a PEM file of certificates")
		}
	}
	return gateway.New(options), nil
}

// parseProxy does not echo its text, which may hold a password.
func parseProxy(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	proxy, ok := netrule.WebURL(text)
	if !ok || proxy.Hostname() == "" {
		return nil, fault.New(fault.Invalid, "network.proxy is not an http or https URL").Fix("write one such as http://proxy.example.com:3128")
	}
	return proxy, nil
}

// noProxyRules reads NO_PROXY, where a name takes in the names below it. Like other programs, it passes over what it cannot read.
func noProxyRules(list string) (rules []netrule.Rule) {
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimPrefix(strings.TrimSpace(entry), ".")
		for _, text := range []string{entry, "*." + entry} {
			if rule, err := netrule.Parse(text); err == nil {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// readCertificates leaves out all else that a PEM file holds: sandboxes get a copy, and it may hold a key.
func readCertificates(path string) (certificates []byte, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(bytes.TrimPrefix(text, []byte("\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	if len(certificates) == 0 {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return certificates, nil
}
