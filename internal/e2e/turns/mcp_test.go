//go:build linux

package turns

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/testenv"
)

const mcpSettings = "[profiles.default.tools]\nsearch = SEARCH\n[profiles.default.setup]\ncommands = ['export FROM_SETUP=yes']"

func TestTheOfficialClients(t *testing.T) {
	for _, release := range []string{"sdk", "client"} {
		drive := func(r *rig, args ...string) {
			cmd := r.Command()
			cmd.Path = testenv.Node(r.t, "@modelcontextprotocol/"+release)
			cmd.Args = append([]string{"node", testenv.Must(filepath.Abs("testdata/mcp.mjs")), release}, args...)
			if got := r.Launch(cmd).Wait(); got.Code != 0 {
				r.t.Fatal(got)
			}
		}
		t.Run(release+" over stdio", func(t *testing.T) {
			r := newRig(t, mcpSettings)
			r.Write("README", "a project")
			drive(r, "stdio", r.Program, "mcp", "--name", "mine")
			r.awaitSandboxes(0)
			r.OK("apply", "mine")
			if got := string(testenv.Must(os.ReadFile(r.Project + "/made.txt"))); got != "héllo\n" {
				t.Errorf("applied %q", got)
			}
		})
		t.Run(release+" over HTTP", func(t *testing.T) {
			r := newRig(t, mcpSettings)
			server := r.Serve()
			token := server.Token("member")
			drive(r, "http", server.URL+"/mcp", token)
			if kept := server.Remote(token).JSON[[]api.Session]("ls"); len(kept) != 1 || kept[0].State != api.StateParked || !kept[0].Changed {
				t.Errorf("member has %+v", kept)
			}
		})
	}
}

const initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2024-11-05"}}` + "\r\n"

func toolCall(name, arguments string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%[1]q,"method":"tools/call","params":{"name":%[1]q,"arguments":%s}}`+"\n", name, arguments)
}

func TestAConnectionOutlivesTheServerWithItsTaint(t *testing.T) {
	r := newRig(t, mcpSettings)
	relay := r.Start("mcp", "--empty")
	relay.Type("\ufeff" + initialize + "\nnot json\n[]\n" + toolCall("web_search", `{"query":"q"}`))
	relay.Await("example.com")
	r.KillServer()
	relay.Type(toolCall("write_file", `{"path":"a","content":""}`))
	_ = relay.Stdin.Close()
	got := relay.Wait()
	for _, want := range []string{`"protocolVersion":"2024-11-05"`, "-32700", "-32600", "web has been read"} {
		if got.Code != 0 || !strings.Contains(got.Stdout, want) {
			t.Errorf("want %s in %s", want, got)
		}
	}
	if left := r.OK("ls", "--quiet"); left != "" {
		t.Errorf("an untouched session was kept: %s", left)
	}
}

func TestAConnectionWhoseSessionIsGoneGetsNoEmptyOne(t *testing.T) {
	r := newRig(t, "")
	call := func(connection, name, arguments string) string {
		return string(testenv.Must(r.Client().MCP(t.Context(), &client.MCPPeer{Connection: connection}, []byte(toolCall(name, arguments)))))
	}
	call("c", "write_file", `{"path":"a","content":""}`)
	r.OK("rm", "--force", r.OK("ls", "--quiet"))
	r.KillServer()
	if got := call("c", "list_files", `{}`); !strings.Contains(got, "has expired or was removed") || r.OK("ls", "--quiet") != "" {
		t.Errorf("got %s", got)
	}
	if got := call("d", "list_files", `{}`); !strings.Contains(got, `"isError":false`) {
		t.Errorf("a new connection got %s", got)
	}
}

func TestMCPReportsFailedSetupAndKeepsUsersApart(t *testing.T) {
	r := newRig(t, "")
	server := r.Serve()
	relay := r.Start("mcp", "--empty", "--setup", "exit 7")
	relay.Type(initialize + toolCall("list_files", `{}`))
	if got := relay.Await(`"isError":true`); !strings.Contains(got.Stdout, "setup") {
		t.Error(got)
	}
	_ = relay.Stdin.Close()
	relay.Wait()

	session := server.Remote(server.Token("member")).OK("create", "--empty")
	peer := client.MCPPeer{Connection: "c", Session: session}
	if got := testenv.Must(server.Client(server.Token("other")).MCP(t.Context(), &peer, []byte(toolCall("list_files", `{}`)))); !strings.Contains(string(got), "no session") {
		t.Errorf("other got %s", got)
	}
	r.Fails(125, []string{"mcp", session, "--empty"}, "describes a new session")
}
