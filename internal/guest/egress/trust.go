package egress

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/airlock-run/airlock/internal/guest/wire"
)

// These are in /tmp, the one place outside the user's files that every provider lets us write.
const (
	bundlePath    = "/tmp/.airlock-ca.pem"
	javaStorePath = "/tmp/.airlock-ca.jks"
)

// imageBundles are where distributions keep the certificates that they trust.
var imageBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// writeTrust saves extra together with the image's certificates, since most
// programs take a bundle in place of their own and not beside it.
func writeTrust(extra []byte, setup *wire.EgressSetup) error {
	bundle := extra
	for _, path := range imageBundles {
		if known, err := os.ReadFile(path); err == nil {
			bundle = slices.Concat(extra, known)
			break
		}
	}
	setup.Bundle, setup.JavaStore = bundlePath, javaStorePath
	if err := replaceFile(bundlePath, bundle); err != nil {
		return err
	}
	return replaceFile(javaStorePath, javaStore(bundle))
}

func replaceFile(path string, content []byte) error {
	file, err := os.CreateTemp(filepath.Split(path))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if _, err := file.Write(content); err != nil {
		return err
	}
	if err := file.Chmod(0o644); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// javaStore returns a bundle's certificates as a JKS file with Java's usual password.
func javaStore(bundle []byte) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	order := binary.BigEndian
	withText := func(b []byte, text string) []byte { return append(order.AppendUint16(b, uint16(len(text))), text...) }

	store := order.AppendUint32(order.AppendUint32(order.AppendUint32(make([]byte, 0, len(bundle)), magic), version), 0)
	count := 0
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			count++
			store = withText(order.AppendUint32(store, trustedCertificate), strconv.Itoa(count))
			store = withText(order.AppendUint64(store, 0), "X.509")
			store = append(order.AppendUint32(store, uint32(len(block.Bytes))), block.Bytes...)
		}
	}
	order.PutUint32(store[8:], uint32(count))

	// The format's checksum covers the password in UTF-16 and a fixed phrase.
	sum := sha1.New()
	sum.Write([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"))
	sum.Write(store)
	return sum.Sum(store)
}
