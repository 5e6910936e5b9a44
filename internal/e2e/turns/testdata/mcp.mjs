// Drives Airlock with an official MCP client: node mcp.mjs sdk|client stdio PROGRAM ARGS... | http URL TOKEN
import assert from "node:assert/strict";

const [release, kind, target, ...rest] = process.argv.slice(2);
const modules = {
  sdk: ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"],
  client: ["client", "client/stdio"],
}[release];
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = Object.assign(
  {},
  ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

const overHTTP = (token) =>
  new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { Authorization: `Bearer ${token}` } } });
const transport =
  kind === "stdio" ? new StdioClientTransport({ command: target, args: rest, env: process.env }) : overHTTP(rest[0]);
const newClient = () => new Client({ name: "test", version: "1" });
if (kind === "http") await assert.rejects(newClient().connect(overHTTP("airlock_wrong")));

const client = newClient();
client.onerror = (error) => console.error(error);
await client.connect(transport);
await client.ping();

async function call(name, args, pattern, isError = false) {
  const result = await client.callTool({ name, arguments: args });
  assert.match(result.content[0].text, pattern);
  assert.equal(result.isError, isError);
  return result.content[0].text;
}
const run = (command, pattern) => call("run_command", { command, wait_seconds: 50 }, pattern);

const { tools } = await client.listTools();
assert.deepEqual(tools.find((tool) => tool.name === "run_command").inputSchema.required, ["command"]);
assert.equal(tools.find((tool) => tool.name === "read_file").annotations.readOnlyHint, true);
assert.equal(tools.length, 11);

await run("echo $FROM_SETUP; id -u", /^yes\n1000\n/);
await call("write_file", { path: "made.txt", content: "héllo\n" }, /7 bytes/);
await call("diff", {}, /\+héllo/);
await call("run_code", { code: "6 * 7" }, /42/);
await call("run_command", { cmd: "ls" }, /arguments are wrong/, true);
await assert.rejects(client.callTool({ name: "absent", arguments: {} }), /no such tool/);

// A two-minute command gets a handle, and polls return each line once.
const long = "echo begun; for i in $(seq 1200); do [ -e /tmp/go ] && break; sleep 0.1; done; echo ended; exit 4";
let text = await call("run_command", { command: long, ...(kind === "http" && { wait_seconds: 1 }) }, /still running/);
const handle = text.match(/handle "(.+?)"/)[1];
await run("touch /tmp/go", /exit code 0/);
text += await call("poll_command", { handle, wait_seconds: 50 }, /ended\n\[exit code 4/, true);
assert.equal(text.match(/begun/g).length, 1);

const endless = (await call("run_command", { command: "sleep 600", wait_seconds: 1 }, /still running/)).match(/handle "(.+?)"/)[1];
await call("stop_command", { handle: endless }, /stopped/);

const abort = new AbortController();
const request = { name: "run_command", arguments: { command: "echo $$ > /tmp/pid; sleep 600", wait_seconds: 50 } };
const cancelled = client.callTool(request, ...(release === "sdk" ? [undefined] : []), { signal: abort.signal });
await run("until [ -s /tmp/pid ]; do sleep 0.05; done", /exit code 0/);
abort.abort();
await assert.rejects(cancelled);
await run("while [ -e /proc/$(cat /tmp/pid) ]; do sleep 0.05; done", /exit code 0/);

await call("web_search", { query: "q" }, /example\.com/);
await call("run_command", { command: "rm made.txt" }, /web has been read/, true);
await call("read_file", { path: "made.txt" }, /héllo/);

await transport.terminateSession?.();
await client.close();
