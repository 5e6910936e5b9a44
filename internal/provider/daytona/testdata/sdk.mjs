// Drives the stand-in with Daytona's own SDK, through every call that the provider makes.
import assert from "node:assert/strict";
import { Daytona, DaytonaAuthenticationError, DaytonaNotFoundError } from "@daytona/sdk";

// Without this variable, and always in its v0 namespace, the SDK calls Daytona itself.
assert.match(process.env.DAYTONA_V2_API_URL, /^http:\/\/127\.0\.0\.1:/);
const client = (settings) => new Daytona({ events: { enabled: false }, ...settings }).v2;
const daytona = client({});
const patient = { timeoutSeconds: 0 };

const create = (team, options) => daytona.create({
  labels: { team }, user: "root", cpuArch: "amd64", persistent: true, networkPolicy: { blockAll: true }, waitSeconds: 600,
  resources: { cpu: 0.5, cpuMax: 0.5, memoryMib: 512, memoryMaxMib: 512 },
  lifecyclePolicy: { timeoutSeconds: 420, onTimeout: "stop", idleExpirySeconds: -1, wakeOnRequest: false }, ...options,
});
const once = { idempotencyKey: "once" };
const [sandbox, ...others] = await Promise.all([create("a", once), create("a"), create("a"), create("b")]);
assert.equal((await create("a", once)).id, sandbox.id);
await sandbox.refreshData();
assert.deepEqual([sandbox.state, sandbox.persistent, sandbox.lifecyclePolicy.onTimeout, sandbox.lifecyclePolicy.onIdleTimeout], ["started", true, "stop", undefined]);
assert.deepEqual([sandbox.cpuMax, sandbox.memoryMaxMib], [0.5, 512]);
assert.partialDeepStrictEqual(await sandbox.getNetworkPolicy(), { desired: { blockAll: true }, applied: { blockAll: true, allowCidrs: [] } });
assert.equal((await Array.fromAsync(daytona.searchIter({ labels: { team: "a" } }))).length, 3);
await assert.rejects(client({ apiKey: "wrong" }).get(sandbox.id), DaytonaAuthenticationError);
await assert.rejects(daytona.get("sbx_none"), DaytonaNotFoundError);

async function run(script) {
  const process = await sandbox.process.start({ argv: ["/bin/sh", "-c", script] }, { cwd: "/home/user" });
  const { exitCode } = await process.wait();
  const { items } = await process.logs({ encoding: "base64" });
  return [exitCode, items.map((frame) => Buffer.from(frame.data, "base64")).join("")];
}
await sandbox.fs.writeText("/home/user/index.html", "kept");
assert.deepEqual(await run("cat index.html; id -u; exit 3"), [3, "kept0\n"]);

await sandbox.updateLifecyclePolicy({ timeoutSeconds: 60 });
assert.equal(sandbox.lifecyclePolicy.timeoutSeconds, 60);
await sandbox.stop(patient);
assert.equal(sandbox.state, "stopped");
await assert.rejects(run("true"), { statusCode: 409 });
await sandbox.start({ queueTimeoutSeconds: 900, ...patient });
await run("python3 -m http.server 3000 >/dev/null 2>&1 & until curl -s localhost:3000; do sleep 0.05; done");
// A handle that was given its token mints none, and so asks for the port's own, as the provider does.
const { accessToken } = await sandbox.createAccessToken({ operations: ["toolbox:fs"], ports: [] });
const { url, token } = await (await daytona.get(sandbox.id, { accessToken })).ports.previewLink(3000);
assert.equal((await fetch(url)).status, 401);
assert.equal(await (await fetch(url, { headers: { "x-daytona-preview-token": token } })).text(), "kept");

await Promise.all([sandbox, ...others].map((each) => each.delete(patient)));
assert.equal((await daytona.get(sandbox.id)).state, "destroyed");
process.exit(0);
