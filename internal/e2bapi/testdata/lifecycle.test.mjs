import { test } from "node:test";
import * as e2b from "e2b";
import { all, assert, create, eventually, sh, sleep } from "./support.mjs";

const { Sandbox } = e2b;
const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000;
const state = async (sandbox) => (await sandbox.getInfo()).state;

test("create, info, connect and kill", async (t) => {
  const sandbox = await create(t, { metadata: { job: "7" }, envs: { A: "b c" }, timeoutMs: 600_000 });
  const info = await sandbox.getInfo();
  assert.partialDeepStrictEqual(info, { templateId: "base", state: "running", metadata: { job: "7" }, cpuCount: 2, memoryMB: 4096, lifecycle: { onTimeout: "kill", autoResume: false } });
  assert.deepEqual(await Sandbox.getFullInfo(sandbox.sandboxId), info);
  assert.equal(await sh(await Sandbox.connect(sandbox.sandboxId), "echo $A"), "b c");
  assert(await sandbox.isRunning());

  const running = await sandbox.commands.run("sleep 600", { background: true });
  assert.equal(await sandbox.kill(), true);
  await assert.rejects(running.wait(), e2b.SandboxNotRunningError);
  assert.equal(await sandbox.isRunning(), false);
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
  await assert.rejects(sandbox.commands.run("true"), e2b.SandboxNotRunningError);
  await assert.rejects(sandbox.files.read("x"), e2b.SandboxNotRunningError);
  for (const call of ["getInfo", "connect", "pause", "getMetrics", "createSnapshot", "fork"]) await assert.rejects(sandbox[call](), e2b.SandboxNotFoundError, call);
});

test("a client with its own settings finds templates and makes sandboxes", async (t) => {
  const client = new e2b.E2B({ apiKey: process.env.E2B_API_KEY });
  assert.deepEqual([await client.Template.exists("base"), await client.Template.aliasExists("small"), await client.Template.exists("none")], [true, true, false]);
  assert.equal(await sh(await create(t, {}, client.Sandbox), "echo $E2B_TEMPLATE_ID"), "base");
  const withHeader = (key) => Sandbox.list({ apiHeaders: { Authorization: `Bearer ${key}`, "X-API-KEY": "" } }).nextItems();
  assert.equal((await withHeader(process.env.E2B_API_KEY)).length, 1);
  await assert.rejects(withHeader("wrong"), e2b.AuthenticationError);
  await assert.rejects(new e2b.E2B({ apiKey: "wrong" }).Sandbox.create(), e2b.AuthenticationError);
});

test("templates describe profiles and snapshots", async (t) => {
  const { Template } = e2b;
  const listed = await all(Template.list({ limit: 3 }));
  assert.deepEqual(listed.map((info) => info.templateId), ["base", "code-interpreter-v1", "default", "online", "prepared", "public", "rooted", "small"]);
  assert.partialDeepStrictEqual(listed.at(-1), { names: ["small"], buildStatus: "ready", cpuCount: 2, memoryMB: 128, diskSizeMB: 8, isDefault: false });

  await (await create(t, { template: "small" })).createSnapshot({ name: "saved" });
  const { defaultBuild } = await Template.getInfo("saved");
  assert.partialDeepStrictEqual(defaultBuild, { status: "ready", memoryMB: 128 });
  assert.deepEqual(await all(Template.listBuilds("saved", { statuses: ["error", "ready"] })), [{ ...defaultBuild, tags: ["default"] }]);
  assert.deepEqual(await all(Template.listBuilds("saved", { tags: ["v2"] })), []);
  assert.deepEqual([await Template.delete("saved"), await Template.delete("saved")], [true, false]);
  await assert.rejects(Template.getInfo("saved"), e2b.TemplateNotFoundError);
  await assert.rejects(Template.listBuilds("saved").nextItems(), e2b.TemplateNotFoundError);
  await assert.rejects(Template.delete("small"), /profiles/);
});

test("a size is chosen at creation, within the profile's", async (t) => {
  const sandbox = await create(t, { cpuCount: 1, memoryMB: 128 });
  assert.partialDeepStrictEqual(await sandbox.getInfo(), { cpuCount: 1, memoryMB: 128 });
  await assert.rejects(sandbox.commands.run("python3 -c 'b\"x\" * 2**29'"), /out of memory/);
  await assert.rejects(Sandbox.create({ cpuCount: 3 }), /more CPUs/);
  await assert.rejects(Sandbox.create({ memoryMB: -1 }), /memoryMB/);
  await sandbox.connect({ onResume: { memoryMB: 256 } }); // as on E2B, one that runs keeps its size
  await sandbox.pause({ strict: true });
  await assert.rejects(sandbox.connect({ onResume: { memoryMB: 256 } }), /does not offer a new size/);
  assert.equal(await state(sandbox), "paused");
  await sandbox.connect({ onResume: { action: "restore", cpuCount: 1, memoryMB: 128 } });
  assert.equal(await state(sandbox), "running");
});

test("a paused sandbox is kept for its retention, counted from the pause", async (t) => {
  const hour = 3_600_000;
  const sandbox = await create(t, { lifecycle: { pausedRetentionMs: hour } });
  const expect = async (which, retention, expires) => {
    const { lifecycle, pausedExpiresAt } = await which.getInfo();
    assert.equal(lifecycle.pausedRetentionMs, retention);
    assert(expires ? pausedExpiresAt >= expires && pausedExpiresAt <= Date.now() + retention : !pausedExpiresAt, `${pausedExpiresAt?.getTime()} for ${expires}`);
  };
  await expect(sandbox, hour);
  await sleep(20);
  let before = Date.now();
  await sandbox.pause({ mode: "filesystem" });
  await expect(sandbox, hour, before + hour);
  before = Date.now();
  await Sandbox.setPausedRetention(sandbox.sandboxId, 2 * hour);
  await expect(sandbox, 2 * hour, before + 2 * hour);
  await sandbox.setPausedRetention(null);
  await expect(sandbox);
  const [copy] = await (await sandbox.connect()).fork({ timeoutMs: 300_000 });
  t.after(() => copy.kill());
  await copy.pause();
  await expect(copy);
  for (const retention of [1000, 365 * 24 * hour]) await assert.rejects(sandbox.setPausedRetention(retention), { statusCode: 400, message: /retention.ttl/ });
});

test("an idempotency key gives the same sandbox", async (t) => {
  const [first, second] = await Promise.all([1, 2].map(() => create(t, { idempotencyKey: "once" })));
  assert.equal(first.sandboxId, second.sandboxId);
});

test("a timeout moves either way, and connect only extends it", async (t) => {
  const sandbox = await create(t);
  await Sandbox.setTimeout(sandbox.sandboxId, 3_600_000);
  await sandbox.connect({ timeoutMs: 100_000 });
  assert((await secondsLeft(sandbox)) > 3000);
  await sandbox.setTimeout(100_000);
  assert((await secondsLeft(sandbox)) <= 100);
  await sandbox.connect({ timeoutMs: 1_000_000 });
  assert((await secondsLeft(sandbox)) > 900);
  await assert.rejects(sandbox.setTimeout(1e9), /max_timeout/);
  await sandbox.setTimeout(1);
  await eventually(async () => !(await sandbox.isRunning()));
});

test("pause keeps processes, files and tokens", async (t) => {
  const sandbox = await create(t);
  const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
  await sandbox.files.write("/tmp/kept", "yes");
  assert.equal(await sandbox.pause(), true);
  await assert.rejects(cat.wait(), e2b.SandboxNotRunningError);
  assert.deepEqual([await sandbox.isRunning(), await state(sandbox), await Sandbox.betaPause(sandbox.sandboxId)], [false, "paused", false]);
  await assert.rejects(sandbox.commands.run("true"), e2b.SandboxNotRunningError);
  await assert.rejects(sandbox.setTimeout(1000), e2b.SandboxNotFoundError);

  await Sandbox.connect(sandbox.sandboxId);
  const again = await sandbox.commands.connect(cat.pid);
  await again.sendStdin(await sandbox.files.read("/tmp/kept"));
  await again.closeStdin();
  assert.equal((await again.wait()).stdout, "yes");
  assert.equal(await sandbox.betaPause({ mode: "full" }), true);
  assert.equal(await sandbox.kill(), true);
});

test("a pause does not use up a command's timeout", async (t) => {
  const sandbox = await create(t);
  const cat = await sandbox.commands.run("cat", { background: true, stdin: true, timeoutMs: 8000 });
  await cat.disconnect();
  await sandbox.pause();
  await sleep(8000);
  await sandbox.connect();
  assert.equal(await sh(sandbox, `sleep 0.2; kill ${cat.pid} && echo alive`), "alive");
});

test("without memory, a pause keeps only files", async (t) => {
  const sandbox = await create(t);
  for (const [pause, resume] of [[{ mode: "filesystem" }, {}], [{}, { onResume: "reboot" }]]) {
    await sh(sandbox, "echo line >>log");
    await (await sandbox.commands.run("sleep 600", { background: true })).disconnect();
    await sandbox.pause(pause);
    await sandbox.connect(resume);
    assert.deepEqual(await sandbox.commands.list(), []);
  }
  assert.equal(await sandbox.files.read("log"), "line\nline\n");
});

test("auto-pause and auto-resume", async (t) => {
  const sandbox = await create(t, { lifecycle: { onTimeout: "pause", autoResume: true } });
  const sleeper = await sandbox.commands.run("sleep 600", { background: true });
  await sleeper.disconnect();
  await sandbox.setTimeout(0);
  await eventually(async () => (await state(sandbox)) === "paused");
  assert.equal(await sh(sandbox, `kill -0 ${sleeper.pid} && echo alive`), "alive");
  assert.equal(await state(sandbox), "running");
});

test("list filters and pages", async (t) => {
  const odd = { "a b&c=%é": "x+y/%20 z" };
  const made = [];
  for (const [template, metadata] of [["base", odd], ["small", {}], ["base", {}]]) made.push(await create(t, { template, metadata }));
  const [a, b, c] = made.map((sandbox) => sandbox.sandboxId);
  await made[1].pause();
  const ids = async (options) => (await all(Sandbox.list(options))).map((info) => info.sandboxId);
  assert.deepEqual(await ids({ limit: 2 }), [c, b, a]);
  assert.deepEqual(await ids({ limit: 1, order: "asc" }), [a, b, c]);
  assert.deepEqual(await ids({ query: { metadata: odd } }), [a]);
  assert.deepEqual(await ids({ query: { state: ["paused"] } }), [b]);
  assert.deepEqual(await ids({ query: { state: ["running", "paused"], template: "base" } }), [c, a]);
  assert.deepEqual(await ids({ query: { startedAfter: (await made[1].getInfo()).startedAt } }), [c, b]);
});

test("metrics", async (t) => {
  const sandbox = await create(t);
  await sandbox.files.write("big", new Uint8Array(8 << 20).buffer);
  const [sample] = await sandbox.getMetrics();
  await eventually(async () => (await sandbox.getMetrics()).at(-1).diskUsed >= 8 << 20); // it is measured every few seconds
  assert(sample.memUsed > 0 && sample.cpuUsedPct > 0, JSON.stringify(sample));
  assert.partialDeepStrictEqual(sample, { cpuCount: 2, memTotal: 4 * 2 ** 30, diskTotal: 10 * 2 ** 30 });
  assert.deepEqual(await Sandbox.getMetrics(sandbox.sandboxId, { start: new Date(0), end: new Date(1e6) }), []);
});

test("snapshots outlive their sandbox, and copies are independent", async (t) => {
  const source = await create(t, { envs: { A: "kept" } });
  await source.files.write("note", "first");
  const plain = await source.createSnapshot();
  await source.files.write("note", "second");
  const named = await Sandbox.createSnapshot(source.sandboxId, { name: "ready", mode: "filesystem" });
  await assert.rejects(source.createSnapshot({ mode: "full" }), /memory/);
  assert.deepEqual(await all(source.listSnapshots({ limit: 1 })), [named, plain]);
  assert.deepEqual(await all(Sandbox.listSnapshots({ name: "ready" })), [named]);
  assert.deepEqual(await source.createSnapshot({ name: "team/ready:v2" }), { snapshotId: "ready:v2", names: ["ready:v2"] });
  assert.deepEqual([(await all(Sandbox.listSnapshots({ name: "ready" }))).length, await Sandbox.deleteSnapshot("team/ready:v2")], [2, true]);
  await source.kill();

  const [one, two] = await Promise.all([plain.snapshotId, "ready"].map((template) => create(t, { template })));
  assert.equal(await sh(one, "echo $A $(cat note) $(sudo id -u); echo changed >note"), "kept first 0");
  assert.deepEqual([await Sandbox.deleteSnapshot(named.snapshotId), await Sandbox.deleteSnapshot(named.snapshotId)], [true, false]);
  assert.equal(await two.files.read("note"), "second");
  await assert.rejects(Sandbox.create("ready"), /not found/);
});

test("a copy has every file, with its owner, mode and metadata", async (t) => {
  const source = await create(t);
  await source.files.write([{ path: "own", data: "1" }, { path: "/tmp/own", data: "2" }], { metadata: { a: "b", empty: "" } });
  await sh(source, `set -e; mkdir -p /app/locked; seq 500000 >/app/locked/data; ln -s locked/data /app/link; chown -R 65534:1600 /app/locked; chmod 500 /app/locked
    install -m 700 /dev/null /usr/local/bin/tool; install -m 600 /dev/null /home/user/roots; touch -d 2001-02-03 /var/tmp/old
    echo x >>/etc/passwd; rm /etc/shells; rm -r /etc/ssl; echo file >/etc/ssl`, { user: "root" });
  const survey = (sandbox) => sh(sandbox, `find /app /etc /home /tmp /var /usr/local/bin/tool -printf '%p %y %m %U:%G %l\\n' | sort
    cksum /app/link /etc/passwd /etc/ssl /tmp/own; date -r /var/tmp/old`, { user: "root" });
  const { snapshotId } = await source.createSnapshot();
  const copy = await create(t, { template: snapshotId });
  await Sandbox.deleteSnapshot(snapshotId);
  const [copyOfCopy] = await copy.fork({ timeoutMs: 300_000 });
  t.after(() => copyOfCopy.kill());
  for (const each of [copy, copyOfCopy]) {
    assert.equal(await survey(each), await survey(source));
    for (const path of ["own", "/tmp/own"]) assert.deepEqual((await each.files.getInfo(path)).metadata, { a: "b", empty: "" });
  }
});

test("copies with no root, and with the whole of it", async (t) => {
  for (const [template, change, check] of [
    ["small", "mkdir /tmp/d; echo kept >/tmp/d/f; chmod 400 /tmp/d/f; chmod 500 /tmp/d", "cat /tmp/d/f"],
    ["rooted", "sudo mv /usr/bin/yes /usr/bin/aye", "type yes 2>/dev/null || aye kept | head -1"],
  ]) {
    const source = await create(t, { template });
    await sh(source, change);
    const [copy] = await source.fork({ timeoutMs: 300_000 });
    assert.equal(await sh(copy, check), "kept");
    await copy.kill();
  }
});

test("fork", async (t) => {
  const source = await create(t, { metadata: { job: "7" } });
  await source.files.write("note", "shared");
  const forks = [...(await source.fork({ count: 2, timeoutMs: 120_000 })), ...(await Sandbox.fork(source.sandboxId, { timeoutMs: 120_000 }))];
  assert.equal(forks.length, 3);
  for (const fork of forks) {
    assert.equal(await sh(fork, "cat note; echo own >note"), "shared");
    assert.deepEqual((await fork.getInfo()).metadata, { job: "7" });
    await fork.kill();
  }
  assert.equal(await source.files.read("note"), "shared");
});

test("what is not offered says so", async (t) => {
  const sandbox = await create(t);
  const { Template, Volume, Secret } = e2b;
  const volume = new Volume("id", "data", process.env.E2B_API_KEY);
  for (const call of [
    () => Template.build(Template().fromBaseImage(), "mine"),
    () => Template.buildInBackground(Template().fromBaseImage(), "mine"),
    () => Template.getBuildStatus({ templateId: "mine", buildId: "1" }),
    () => Template.assignTags("mine:a", "b"),
    () => Template.removeTags("mine", "b"),
    () => Template.getTags("mine"),
    ...["create", "connect", "getInfo"].map((call) => () => Volume[call]("data")),
    () => Volume.destroy("data"),
    () => Volume.list(),
    ...["list", "makeDir", "getInfo", "exists", "remove"].map((call) => () => volume[call]("/a")),
    () => volume.readFile("/a"),
    () => volume.writeFile("/a", "b"),
    () => volume.updateMetadata("/a", { mode: 0o600 }),
    () => Secret.create("name", "value"),
    () => Secret.update("name", "value"),
    ...["getInfo", "exists", "destroy"].map((call) => () => Secret[call]("name")),
    () => Secret.list().nextItems(),
    () => Sandbox.create({ volumeMounts: { "/data": "data" } }),
    () => Sandbox.create({ network: { exposeLocalhostPorts: false } }),
    () => Sandbox.create({ mcp: { duckduckgo: {} } }),
    () => Sandbox.create({ iam: { tokens: { a: { audience: "b", tokenType: "JWT-SVID" } } } }),
    () => sandbox.updateNetwork({ egressProxy: { address: "proxy.test:1080" } }),
    () => sandbox.updateNetwork({ dnsServers: [] }),
    () => sandbox.updateNetwork({ rules: { "a.test": [{ transform: { headers: { a: "b" } } }] } }),
  ]) {
    await assert.rejects(call, /Airlock does not offer/, String(call));
  }
  await assert.rejects(sandbox.getMcpToken(), e2b.FileNotFoundError);
  assert.match(sandbox.getMcpUrl(), /50005-/);
  await assert.rejects(Sandbox.create("missing"), /one of: base/);
  await assert.rejects(Sandbox.create({ apiKey: "wrong" }), e2b.AuthenticationError);
});
