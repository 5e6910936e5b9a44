package project

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Request turns anchored settings into a request, with the values that they
// name from the caller's environment and files. Tools are left to the caller.
func (s Settings) Request(lookupEnv func(string) (string, bool)) (api.CreateRequest, error) {
	request := api.CreateRequest{
		Image: s.Image, Provider: s.Provider, Profile: s.Profile, Workdir: s.Workdir,
		Env: overlay(s.Env, nil), Hosts: maps.Clone(s.Hosts), Limits: s.Limits,
		Setup: api.Setup{
			Commands: s.Setup.Commands, Inputs: s.Setup.Inputs, Root: s.Setup.Root,
			Allow: s.Setup.Allow, Timeout: s.Setup.Timeout,
		},
		Agent: api.Agent{Allow: s.Agent.Allow, Deny: s.Agent.Deny},
	}
	for _, service := range s.Agent.Services {
		request.Agent.Services = append(request.Agent.Services, api.Service(service))
	}
	for _, name := range s.PassEnv {
		if value, ok := lookupEnv(name); ok {
			request.Env[name] = value
		}
	}
	for _, path := range s.Mounts {
		if _, err := os.Stat(path); err != nil {
			return request, fault.New(fault.Invalid, "--mount %s: %w", path, errors.Unwrap(err)).Fix("name a file or directory that exists")
		}
		request.Mounts = append(request.Mounts, path)
	}
	return request, s.addSecrets(&request, lookupEnv)
}

func (s Settings) addSecrets(request *api.CreateRequest, lookupEnv func(string) (string, bool)) error {
	secret := func(flag, name string) (string, error) {
		if !isVariableName(name) { // it may be the secret itself, so it is not echoed
			return "", fault.New(fault.Invalid, "%s takes the name of a variable, not a value", flag).
				Fix("export the variable and pass only its name, which keeps the value out of process lists")
		}
		value, _ := lookupEnv(name)
		if value == "" {
			return "", fault.New(fault.Invalid, "%s %s: the variable is empty or not set", flag, name).Fix("export %s first", name)
		}
		return value, nil
	}
	for _, name := range s.Setup.Secrets {
		value, err := secret("--secret", name)
		if err != nil {
			return err
		}
		request.Setup.Secrets = overlay(request.Setup.Secrets, map[string]string{name: value})
	}
	for _, pair := range s.Agent.Credentials {
		name, host, _ := strings.Cut(pair, "@")
		if host == "" {
			return fault.New(fault.Invalid, "--credential needs the host that may have it").Fix("write NAME@HOST, such as GITHUB_TOKEN@api.github.com")
		}
		value, err := secret("--credential", name)
		if err != nil {
			return err
		}
		request.Credentials = append(request.Credentials, api.Credential{Name: name, Host: host, Value: value})
	}
	for _, pair := range s.Setup.SecretFiles {
		source, target, ok := cutSecretFile(pair)
		if !ok {
			return fault.New(fault.Invalid, "--secret-file %s needs a source and a destination", pair).Fix("write SRC:DST, such as ~/.npmrc:~/.npmrc")
		}
		content, err := readBounded(source)
		if err != nil {
			return fault.New(fault.Invalid, "--secret-file: %w", err).Fix("name a file that you can read")
		}
		request.Setup.SecretFiles = append(request.Setup.SecretFiles, api.SecretFile{Path: target, Content: content})
	}
	return nil
}

// cutSecretFile splits at the last colon, since the source may start with a drive.
func cutSecretFile(pair string) (source, target string, ok bool) {
	source, target, _ = strings.CutLast(pair, ":")
	return source, target, source != "" && target != ""
}

func isVariableName(name string) bool {
	return name != "" && (name[0] < '0' || name[0] > '9') && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
	})
}

// readBounded reads a small file, or a pipe such as a shell's <(command).
func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSettings+1))
	if len(content) > maxSettings {
		return nil, fmt.Errorf("%s is larger than %s", path, api.Size(maxSettings))
	}
	return content, err
}
