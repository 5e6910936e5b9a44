import { test } from "node:test";
import * as e2b from "e2b-2.52";
import { all, assert, create, eventually, sh } from "./support.mjs";

test("the main calls of e2b 2.52.0", async (t) => {
  const sandbox = await create(t, { metadata: { a: "b" }, envs: { A: "b" } }, e2b.Sandbox);
  assert.equal(await sh(sandbox, "echo $A $(whoami)", { user: "root" }), "b root");
  await assert.rejects(sandbox.commands.run("exit 3"), { exitCode: 3 });
  await assert.rejects(sandbox.commands.run("sleep 600", { timeoutMs: 300 }), e2b.TimeoutError);

  const events = [];
  const watch = await sandbox.files.watchDir("~", (event) => events.push(event.name));
  await sandbox.files.write([{ path: "a", data: "1" }, { path: "d/b", data: "2" }]);
  await eventually(() => events.includes("a"));
  await watch.stop();
  assert.deepEqual((await sandbox.files.list("~", { depth: 2 })).map(({ name }) => name), ["a", "d", "b"]);
  assert.equal(await (await fetch(await sandbox.downloadUrl("d/b"))).text(), "2");

  let screen = "";
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (bytes) => (screen += Buffer.from(bytes)) });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(screen, /24 80/);

  await sandbox.setTimeout(600_000);
  await sandbox.pause();
  const [listed] = await all(e2b.Sandbox.list({ query: { metadata: { a: "b" }, state: ["paused"] } }));
  const again = await e2b.Sandbox.connect(listed.sandboxId);
  assert.equal((await again.getMetrics()).length, 1);
  const copy = await create(t, { template: (await again.createSnapshot()).snapshotId }, e2b.Sandbox);
  assert.equal(await copy.files.read("a"), "1");
  await again.kill();
  assert.equal(await sandbox.isRunning(), false);
});
