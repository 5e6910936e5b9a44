package egress

import (
	"os"
	"path/filepath"
)

// bundlePath is in /tmp, the one place outside the user's files that every provider lets us write.
const bundlePath = "/tmp/.airlock-ca.pem"

// imageBundles are where distributions keep the certificates that they trust.
var imageBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// writeBundle saves extra together with the image's certificates, since most
// programs take a bundle in place of their own and not beside it.
func writeBundle(extra []byte) (string, error) {
	for _, path := range imageBundles {
		if known, err := os.ReadFile(path); err == nil {
			extra = append(extra, known...)
			break
		}
	}
	file, err := os.CreateTemp(filepath.Split(bundlePath))
	if err != nil {
		return "", err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if _, err := file.Write(extra); err != nil {
		return "", err
	}
	if err := file.Chmod(0o644); err != nil {
		return "", err
	}
	return bundlePath, os.Rename(file.Name(), bundlePath)
}
