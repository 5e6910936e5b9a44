package interpreter

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

var (
	//go:embed kernels/kernel.py
	pythonKernel string
	//go:embed kernels/airlock_extras.py
	pythonExtras string
	//go:embed kernels/airlock_charts.py
	pythonCharts string
	//go:embed kernels/airlock_notebook.py
	pythonNotebook string
	//go:embed kernels/kernel.cjs
	nodeKernel string
	//go:embed kernels/kernel.bash
	bashKernel string
)

// runtime says how to start a language's kernel. The source comes first on
// standard input, which keeps it out of process listings.
type runtime struct {
	argv   []string
	source []string
}

const (
	loadPython = `import sys;exec(compile(sys.stdin.buffer.read(%d),"<airlock>","exec"))`
	loadNode   = `{const b=Buffer.alloc(%d);for(let n=0;n<b.length;)n+=fs.readSync(0,b,n,b.length-n)||process.exit(1);eval(b+"//# sourceURL=<airlock>")}`
	loadBash   = `IFS= read -rd '' __airlock; eval "$__airlock"`
)

var runtimes = map[api.Language]runtime{
	api.Python:     {[]string{"python3", "-c", fmt.Sprintf(loadPython, len(pythonKernel))}, []string{pythonKernel, pythonExtras, "\x00", pythonCharts, "\x00", pythonNotebook, "\x00"}},
	api.JavaScript: {[]string{"node", "-e", fmt.Sprintf(loadNode, len(nodeKernel))}, []string{nodeKernel}},
	api.TypeScript: {[]string{"node", "-e", fmt.Sprintf(loadNode, len(nodeKernel)), "typescript"}, []string{nodeKernel}},
	api.Bash:       {[]string{"bash", "-c", loadBash}, []string{bashKernel, "\x00"}},
}

var aliases = map[api.Language]api.Language{
	"": api.Python, "py": api.Python, "python3": api.Python,
	"js": api.JavaScript, "node": api.JavaScript, "ts": api.TypeScript, "sh": api.Bash, "shell": api.Bash,
}

func parseLanguage(name api.Language) (api.Language, error) {
	language := api.Language(strings.ToLower(strings.TrimSpace(string(name))))
	if known, ok := aliases[language]; ok {
		language = known
	}
	if _, ok := runtimes[language]; !ok {
		return "", fault.New(fault.Invalid, "the interpreter has no language %.40q", name).Fix("use python, javascript, typescript or bash, or run a command")
	}
	return language, nil
}
