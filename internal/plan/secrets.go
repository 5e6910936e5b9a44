package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/redact"
)

const maxSecretFiles = 1 << 20

// Secrets is the part of a request that lives only in memory.
type Secrets struct {
	Vars        map[string]string
	Files       []api.SecretFile // with absolute paths
	Credentials []api.Credential
	RepoUser    *url.Userinfo // taken out of the repository's URL
}

// Masker returns a masker of everything that a sandbox or a message could leak.
func (s *Secrets) Masker() *redact.Masker { return redact.New(s.Values()) }

// WithoutCredentials returns the secrets that a sandbox may be told. Credentials stay in the gateway.
func (s *Secrets) WithoutCredentials() *Secrets {
	return &Secrets{Vars: s.Vars, Files: s.Files, RepoUser: s.RepoUser}
}

// Values lists every secret.
func (s *Secrets) Values() []string {
	values := slices.Collect(maps.Values(s.Vars))
	for _, file := range s.Files {
		values = append(values, string(file.Content))
	}
	for _, credential := range s.Credentials {
		values = append(values, credential.Value)
	}
	if s.RepoUser != nil {
		password, _ := s.RepoUser.Password()
		values = append(values, cmp.Or(password, s.RepoUser.Username()))
	}
	return values
}

// gatherSecrets collects the values of a session's secrets, and puts their names in its plan.
func gatherSecrets(profile config.Profile, request api.CreateRequest, plan *Plan) (secrets Secrets, err error) {
	if secrets.Vars, err = secretVars(profile, request); err != nil {
		return Secrets{}, err
	}
	plan.Setup.SecretNames = slices.Sorted(maps.Keys(secrets.Vars))

	size := 0
	for _, file := range request.Setup.SecretFiles {
		if size += len(file.Content); size > maxSecretFiles || len(secrets.Files) == maxListLength {
			return Secrets{}, fault.New(fault.TooLarge, "secret files are over the limit of %d bytes in %d files", maxSecretFiles, maxListLength).Fix("pass only the keys that setup needs")
		}
		file.Path = plan.Resolve(file.Path)
		if strings.ContainsRune(file.Path, 0) || slices.Contains(append([]string{plan.Workdir, api.HomeDir, "/"}, plan.Setup.SecretPaths...), file.Path) {
			return Secrets{}, invalid("a secret file cannot be put at %q", file.Path).Fix("give each a file name of its own, such as ~/.npmrc")
		}
		secrets.Files = append(secrets.Files, file)
		plan.Setup.SecretPaths = append(plan.Setup.SecretPaths, file.Path)
	}
	if len(plan.Setup.Commands) == 0 && len(request.Setup.Secrets)+len(secrets.Files) > 0 {
		return Secrets{}, invalid("only setup sees secrets, and there is no setup command").
			Fix("add --setup, or use --credential NAME@HOST to let the agent phase use one")
	}

	if secrets.Credentials, err = credentials(profile, request); err != nil {
		return Secrets{}, err
	}
	for _, credential := range secrets.Credentials {
		plan.Credentials = append(plan.Credentials, api.Credential{Name: credential.Name, Host: credential.Host})
	}
	plan.ProfileCredentials = slices.Clone(plan.Credentials[:len(profile.Credentials)])
	plan.Repo, secrets.RepoUser, err = splitRepoUser(plan.Repo)
	return secrets, err
}

func secretVars(profile config.Profile, request api.CreateRequest) (map[string]string, error) {
	vars := overlay(nil, request.Setup.Secrets)
	if usesProfileSecrets(profile, request) {
		if len(request.Setup.Secrets)+len(request.Setup.SecretFiles) > 0 {
			return nil, fault.New(fault.Denied, "the profile's setup has secrets of its own, and takes no others").Fix("give your own setup commands with yours")
		}
		for name, source := range profile.Setup.Secrets {
			value, err := source.Read()
			if err != nil {
				return nil, err
			}
			vars[name] = value
		}
	}
	for name, value := range vars {
		if len(strings.TrimSpace(value)) < redact.MinLength {
			return nil, invalid("the secret %s is shorter than %d characters, so it cannot be told from ordinary output", name, redact.MinLength).
				Fix("check its value, or pass it with --env if it is not secret")
		}
	}
	return vars, CheckEnv(vars)
}

func credentials(profile config.Profile, request api.CreateRequest) (all []api.Credential, err error) {
	for _, credential := range profile.Credentials {
		value, err := credential.From.Read()
		if err != nil {
			return nil, err
		}
		all = append(all, api.Credential{Name: credential.Name, Host: credential.Host, Value: value})
	}
	all = append(all, request.Credentials...)
	for i, credential := range all {
		scope, _, err := netrule.ParseCredentialHost(credential.Host)
		if err != nil {
			return nil, fmt.Errorf("credential %s: %w", credential.Name, err)
		}
		all[i].Host, all[i].Value = scope.String(), strings.TrimSpace(credential.Value)
		if err := CheckCredential(credential.Name, all[i].Value); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Resolve makes a path in a sandbox absolute. It may start with ~/ or be relative to the workspace.
func (plan *Plan) Resolve(name string) string {
	if rest, ok := strings.CutPrefix(name+"/", "~/"); ok {
		return path.Join(api.HomeDir, rest)
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(plan.Workdir, name)
}

// splitRepoUser takes the credentials out of URL@REF.
func splitRepoUser(repo string) (string, *url.Userinfo, error) {
	if repo == "" {
		return "", nil, nil
	}
	parsed, ok := netrule.WebURL(repo)
	if !ok {
		return "", nil, invalid("the repository is not an http or https URL").Fix("write https://HOST/PATH@REF")
	}
	user := parsed.User
	parsed.User = nil
	return parsed.String(), user, nil
}

// checkNothingStoresASecret refuses a secret's value in any part of a request that is stored.
func (o *Order) checkNothingStoresASecret() error {
	masker := o.Secrets.Masker()
	if slices.ContainsFunc(o.Plan.Setup.Commands, masker.Contains) {
		return invalid("a setup command holds a secret's value").Fix("put the command in single quotes, so that the variable is expanded inside the sandbox")
	}
	for name, value := range o.Plan.Env {
		if masker.Contains(value) {
			return invalid("the variable %s holds a secret's value, and the agent phase would see it", name).Fix("pass it only as a secret")
		}
	}
	stored := slices.AppendSeq([]string{o.Name, o.Plan.Repo}, maps.Values(o.Labels))
	for _, service := range o.Plan.Agent.Services {
		stored = append(stored, service.Command, service.Ready)
	}
	if slices.ContainsFunc(stored, masker.Contains) {
		return invalid("a name, label, repository or service holds a secret's value").Fix("take it out: those are stored, and secrets are only for setup")
	}
	return nil
}
