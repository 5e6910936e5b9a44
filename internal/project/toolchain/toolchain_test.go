//go:build unix

package toolchain

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
)

const machine = `
put() { for f; do mkdir -p "$(dirname "$f")"; touch "$f"; chmod +x "$f"; done; }
for v in 3.11.7 3.12.2 3.12.10; do put .pyenv/versions/$v/bin/python3 .pyenv/versions/$v/lib/python3.x/os.py; done
put .pyenv/shims/python3 .pyenv/shims/black .pyenv/versions/3.11.7/bin/black; echo 3.11.7 >.pyenv/version
put .nvm/v20/bin/node .nvm/v20/include/node/h .nvm/v20/etc/npmrc
for v in 22.1.0 24.0.0; do put .asdf/shims/node .asdf/installs/nodejs/$v/bin/node .asdf/installs/nodejs/$v/include/node/h; done
mkdir -p mono/app; echo 'nodejs 24.0.0' >mono/.tool-versions
for v in stable nightly; do put .rustup/toolchains/$v-x86/bin/cargo .rustup/toolchains/$v-x86/lib/rustlib/x; done
put .cargo/bin/rustup .cargo/bin/just .cargo/lib/x .cargo/credentials.toml; ln -s rustup .cargo/bin/cargo
printf 'default_toolchain = "stable-x86"\n[overrides]\n"%s/mono" = "nightly-x86"' "$(pwd -P)" >.rustup/settings.toml
put sdk/maven/bin/mvn sdk/maven/bin/m2.conf sdk/maven/conf/settings.xml sdk/maven/conf/logging/x
put .local/bin/uv .local/bin/node .local/include/node/h .local/lib/node_modules/@a/b/cli.js; ln -s ../lib/node_modules/@a/b/cli.js .local/bin/b
put conda/bin/python3 conda/lib/python3.x/os.py conda/condabin/conda secrets/bin/python3 secrets/lib/python3.x/os.py
mkdir -p p/bin; ln -s ../../secrets/bin/python3 p/bin/python3
`

func TestFind(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("sh", "-ec", machine)
	cmd.Dir = home
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, c := range []struct{ path, dir, variable, file, content, tool, mounts string }{
		{path: ".pyenv/shims", mounts: ".pyenv/versions/3.11.7"},
		{path: ".pyenv/shims", tool: "black", mounts: ".pyenv/versions/3.11.7"},
		{path: ".pyenv/shims", file: ".python-version", content: "3.12\r\n", mounts: ".pyenv/versions/3.12.10"},
		{path: ".pyenv/shims", file: ".python-version", content: "../../secrets"},
		{path: ".asdf/shims", file: ".tool-versions", content: "nodejs 22.1.0", mounts: ".asdf/installs/nodejs/22.1.0"},
		{path: ".asdf/shims", variable: "ASDF_NODEJS_VERSION=24.0.0", file: ".tool-versions", content: "nodejs 22.1.0", mounts: ".asdf/installs/nodejs/24.0.0"},
		{path: ".asdf/shims", dir: "mono/app", file: ".tool-versions", content: "ruby 3.4.1", mounts: ".asdf/installs/nodejs/24.0.0"},
		{path: ".cargo/bin", dir: "mono/app", mounts: ".rustup/toolchains/nightly-x86"},
		{path: ".cargo/bin", dir: "mono/app", file: "rust-toolchain", content: "stable", mounts: ".rustup/toolchains/stable-x86"},
		{path: ".nvm/v20/bin", mounts: ".nvm/v20/bin .nvm/v20/include"},
		{path: ".cargo/bin", mounts: ".rustup/toolchains/stable-x86"},
		{path: ".cargo/bin", file: "rust-toolchain.toml", content: "[toolchain]\nchannel = 'nightly'", tool: "just", mounts: ".rustup/toolchains/nightly-x86 .cargo/bin/just"},
		{path: "sdk/maven/bin", mounts: "sdk/maven/bin sdk/maven/conf/logging"},
		{path: ".local/bin", tool: "b", mounts: ".local/bin/uv .local/lib/node_modules/@a/b .local/bin/b"},
		{path: "conda/bin"},
		{path: "p/bin"},
	} {
		name, value, _ := strings.Cut(c.variable, "=")
		env := map[string]string{"HOME": home, "PATH": filepath.Join(home, c.path), name: value}
		caller := Caller{Getenv: func(name string) string { return env[name] }, Project: filepath.Join(home, cmp.Or(c.dir, "p"))}
		file := filepath.Join(caller.Project, cmp.Or(c.file, "unused"))
		if err := os.WriteFile(file, []byte(c.content), 0o644); err != nil {
			t.Fatal(err)
		}
		set, err := caller.Find(strings.Fields(c.tool))
		if got := strings.ReplaceAll(strings.Join(set.Mounts, " "), home+"/", ""); got != c.mounts || err != nil {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
		if _, err := caller.Find([]string{"absent"}); !fault.Is(err, fault.Invalid) {
			t.Errorf("a missing tool: got %v", err)
		}
		_ = os.Remove(file)
	}
}
