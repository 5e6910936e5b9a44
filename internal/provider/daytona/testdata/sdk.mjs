// Drives the stand-in with Daytona's own SDK, through every call that the provider makes.
import assert from "node:assert/strict";
import { Daytona, DaytonaNotFoundError } from "@daytona/sdk";

const settings = { apiUrl: process.argv[2], apiKey: process.argv[3], target: "us", useDeprecatedPolling: true };
const daytona = new Daytona(settings);
const create = (labels) => daytona.create({ snapshot: "daytona-medium", labels, networkBlockAll: true, public: false, autoStopInterval: 7, autoDeleteInterval: -1 }, { timeout: 0 });
const [sandbox, ...others] = await Promise.all([create({ team: "a" }), create({ team: "a" }), create({ team: "a" }), create({ team: "b" })]);
assert.deepEqual([sandbox.state, sandbox.networkBlockAll, sandbox.public, sandbox.autoStopInterval], ["started", true, false, 7]);
assert.equal((await Array.fromAsync(daytona.list({ labels: { team: "a" } }))).length, 3);
await assert.rejects(new Daytona({ ...settings, apiKey: "wrong" }).get(sandbox.id), { statusCode: 401 });

// The SDK's own uploadFile uses the bulk call; this is its generated client's call for one file.
await sandbox.fs.apiClient.uploadFile("/home/user/index.html", new Blob(["kept"]));
const ended = await sandbox.process.executeCommand("cat index.html; sudo -n id -u; exit 3", "/home/user");
assert.deepEqual([ended.exitCode, ended.result], [3, "kept0\n"]);

await sandbox.refreshActivity();
await sandbox.stop(0);
assert.equal(sandbox.state, "stopped");
await assert.rejects(sandbox.process.executeCommand("true"));
await sandbox.start(0);
await sandbox.process.executeCommand("python3 -m http.server 3000 >/dev/null 2>&1 & until curl -s localhost:3000; do sleep 0.05; done", "/home/user");
const { url, token } = await sandbox.getPreviewLink(3000);
assert.equal((await fetch(url)).status, 401);
assert.equal(await (await fetch(url, { headers: { "x-daytona-preview-token": token } })).text(), "kept");

await Promise.all([sandbox, ...others].map((each) => each.delete(0, true)));
await assert.rejects(daytona.get(sandbox.id), DaytonaNotFoundError);
process.exit(0);
