package testenv

import (
	"os/exec"
	"testing"
)

// Node requires Node 26 or later and the given packages of the checkout's package.json, and
// returns where node is. Any script inside the checkout can import those packages.
func Node(t testing.TB, packages ...string) string {
	t.Helper()
	node := Program(t, "node")
	const check = `
		if (parseInt(process.versions.node) < 26) process.exit(26);
		for (const name of process.argv.slice(1)) {
			if (!require.resolve.paths(name).some((dir) => fs.existsSync(path.join(dir, name)))) process.exit(1);
		}`
	cmd := exec.CommandContext(t.Context(), node, append([]string{"-e", check}, packages...)...)
	if err := cmd.Run(); cmd.ProcessState.ExitCode() == 26 {
		Missing(t, "Node 26 or later first on PATH")
	} else if err != nil {
		Missing(t, "the npm packages %q: run `npm ci` at the top of the checkout, and beside the test if it has a package.json", packages)
	}
	return node
}
