import { test } from "node:test";
import * as e2b from "e2b";
import { assert, create, eventually, sh } from "./support.mjs";

test("output, exit codes and options", async (t) => {
  const sandbox = await create(t, { envs: { A: "sandbox", B: "sandbox" } });
  assert.deepEqual(await sandbox.commands.run("echo -n é世; echo -n err >&2; cat"), { exitCode: 0, error: undefined, stdout: "é世", stderr: "err" });
  assert.equal(await sh(sandbox, "echo $(whoami) $PWD $A $B", { envs: { B: "own" } }), "user /home/user sandbox own");
  assert.equal(await sh(sandbox, "import os; print(os.environ['A'])", { shell: ["python3", "-c"] }), "sandbox");
  assert.equal(await sh(sandbox, "pwd", { cwd: "~/.." }), "/home");
  assert.equal((await sh(sandbox, "head -c 5000000 /dev/zero | tr '\\0' x")).length, 5e6);
  await assert.rejects(sandbox.commands.run("echo out; exit 3"), { name: "CommandExitError", exitCode: 3, stdout: "out\n", message: "exit status 3" });
  await assert.rejects(sandbox.commands.run("true", { cwd: "/missing" }), e2b.InvalidArgumentError);
  let streamed = "";
  await sandbox.commands.run("echo a; echo b >&2", { retainOutput: false, onStdout: (text) => (streamed += text), onStderr: (text) => (streamed += text) });
  assert.deepEqual([...streamed].sort().join("").trim(), "ab");
});

test("a template is a profile, with its setup and its limits", async (t) => {
  assert.equal(await sh(await create(t, { template: "prepared" }), "echo $(tool) $FROM_SETUP"), "tool yes");
  const small = await create(t, { template: "small" });
  await assert.rejects(small.commands.run("python3 -c 'b\"x\" * 2**30'"), /out of memory/);
  await assert.rejects(small.files.write("big", new Uint8Array(32 << 20).buffer), e2b.NotEnoughSpaceError);
  await assert.rejects(small.commands.run("true", { user: "root" }), /root = true/);
});

test("a timeout ends the command, and a disconnect does not", async (t) => {
  const sandbox = await create(t);
  await assert.rejects(sandbox.commands.run("sudo sleep 600", { timeoutMs: 500 }), e2b.TimeoutError);
  await eventually(async () => (await sh(sandbox, "cat /proc/*/comm || true")).includes("sleep") === false && (await sandbox.commands.list()).length === 0);

  const first = await sandbox.commands.run("read line; echo got $line; exit 4", { background: true, stdin: true, envs: { A: "b" }, cwd: "/tmp" });
  await first.disconnect();
  assert.deepEqual(await sandbox.commands.list(), [{ pid: first.pid, cmd: "/bin/bash", args: ["-l", "-c", "read line; echo got $line; exit 4"], envs: { A: "b" }, cwd: "/tmp" }]);
  const listeners = [await sandbox.commands.connect(first.pid), await sandbox.commands.connect(first.pid)];
  await sandbox.commands.sendStdin(first.pid, "");
  await sandbox.commands.sendStdin(first.pid, "it\n");
  for (const listener of listeners) await assert.rejects(listener.wait(), { exitCode: 4, stdout: "got it\n" });
  await assert.rejects((await sandbox.commands.connect(first.pid)).wait(), { exitCode: 4, stdout: "" });
  await assert.rejects(sandbox.commands.connect(99999), e2b.NotFoundError);
});

test("stdin and kill", async (t) => {
  const sandbox = await create(t);
  const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
  const input = sandbox.commands.streamInput(cat.pid);
  await input.send("a");
  await eventually(() => cat.stdout === "a");
  await input.send(new Uint8Array([98]));
  await input.close();
  await sandbox.commands.closeStdin(cat.pid);
  assert.equal((await cat.wait()).stdout, "ab");
  await assert.rejects(sandbox.commands.streamInput(cat.pid).close(), e2b.NotFoundError);

  const sleeper = await sandbox.commands.run("sleep 600", { background: true });
  await assert.rejects(sleeper.sendStdin("x"), /no standard input/);
  assert.deepEqual([await sleeper.kill(), await sandbox.commands.kill(sleeper.pid), await sandbox.commands.list()], [true, false, []]);
  await assert.rejects(sleeper.wait(), { exitCode: -1, message: "signal: killed" });
});

test("root, sudo and other users", async (t) => {
  const sandbox = await create(t);
  assert.equal(await sh(sandbox, "echo $(whoami) $PWD $HOME", { user: "root" }), "root /root /root");
  assert.equal(await sh(sandbox, "echo hi | sudo tee /etc/note >/dev/null; stat -c %U /etc/note; cat /etc/note"), "root\nhi");
  assert.equal(await sh(sandbox, "cd /tmp; sudo -nE A=b sh -c 'echo $A $PWD $SUDO_USER'; sudo -u nobody whoami; sudo -i pwd"), "b /tmp user\nnobody\n/root");
  assert.equal(await sh(sandbox, "echo 'echo mine' >tool; sudo install tool /usr/local/bin; sudo mkdir /usr/local/lib/own /opt/own && tool"), "mine");
  assert.equal(await sh(sandbox, "sudo stat -c %U /usr/bin/env /usr/local/bin"), "nobody\nroot"); // so the host's private files stay closed
  await assert.rejects(sandbox.commands.run("sudo sh -c 'exit 7'"), { exitCode: 7 });
  await assert.rejects(sandbox.commands.run("touch /etc/other"), { stderr: /Permission denied/ });
  assert.match(await sh(sandbox, "grep CapEff /proc/self/status; sudo grep NoNewPrivs /proc/self/status"), /CapEff:\s+0{16}\nNoNewPrivs:\s+1/);
  assert.doesNotMatch(await sh(sandbox, "sudo cat /proc/self/uid_map"), /^\s*0\s+0\s/);

  await sh(sandbox, "echo builder:x:1500:1500::/home/builder:/bin/bash >>/etc/passwd; echo builder:x:1500: >>/etc/group", { user: "root" });
  assert.equal(await sh(sandbox, "pwd", { user: "builder" }), "/");
  await sandbox.files.write("deep/own", "", { user: "builder" });
  assert.equal(await sh(sandbox, "echo $(whoami) $PWD $(stat -c %U .. . deep deep/own)", { user: "builder" }), "builder /home/builder root builder builder builder");
  assert.equal(await sh(sandbox, "sudo su builder -c whoami"), "builder");
  await assert.rejects(sandbox.commands.run("true", { user: "stranger" }), e2b.AuthenticationError);
});

test("a profile's own root may change the system, and keeps that through a pause", async (t) => {
  const sandbox = await create(t, { template: "rooted" });
  await sh(sandbox, "sudo cp /usr/bin/whoami /usr/bin/who-am-i");
  await sandbox.pause({ mode: "filesystem" });
  await sandbox.connect();
  assert.equal(await sh(sandbox, "sudo who-am-i"), "root");
});

test("terminals", async (t) => {
  const sandbox = await create(t);
  let screen = "";
  const onData = (bytes) => (screen += Buffer.from(bytes));
  const first = await sandbox.pty.create({ cols: 100, rows: 30, onData, envs: { A: "b" }, cwd: "/tmp" });
  const type = async (text, expected) => {
    await sandbox.pty.sendInput(first.pid, Buffer.from(text));
    await eventually(() => screen.includes(expected));
  };
  await type("echo $(stty size) $A $PWD\n", "30 100 b /tmp");
  await first.disconnect();
  const again = await sandbox.pty.connect(first.pid, { onData });
  await sandbox.pty.resize(first.pid, { cols: 90, rows: 20 });
  await type("stty size\n", "20 90");
  await type("sudo sh -c 'echo $((6*7)); exec sleep 600'\n", "42\r");
  await type("\x03", "^C");
  const input = sandbox.pty.streamInput(first.pid);
  await input.send("echo $((8*9)); exit 5\n");
  await input.close();
  await assert.rejects(again.wait(), { exitCode: 5 });
  assert.match(screen, /72\r/);

  const doomed = await sandbox.pty.create({ cols: 80, rows: 24, onData });
  assert.deepEqual([await sandbox.pty.kill(doomed.pid), await sandbox.pty.kill(doomed.pid)], [true, false]);
  await assert.rejects(doomed.wait(), e2b.CommandExitError);
});

test("git", async (t) => {
  const sandbox = await create(t);
  const { git, files } = sandbox;
  const [origin, a, b] = ["/tmp/origin", "/home/user/a", "/home/user/b"];
  await git.configureUser("Tester", "tester@example.test");
  await git.setConfig("pull.rebase", "false");
  assert.equal(await git.getConfig("user.name"), "Tester");
  await git.dangerouslyAuthenticate({ username: "u", password: "p", host: "git.test" });
  await git.init(origin, { bare: true, initialBranch: "main" });
  await git.init(a, { initialBranch: "main" });
  await git.remoteAdd(a, "origin", origin);
  assert.equal(await git.remoteGet(a, "origin"), origin);
  const publish = async (text) => {
    await files.write(`${a}/file`, text);
    await git.add(a);
    await git.commit(a, text);
    await git.push(a, { remote: "origin", branch: "main" });
  };
  await publish("one");
  await git.clone(origin, { path: b });
  await publish("two");
  await git.pull(b);
  await files.write(`${b}/file`, "dirty");
  assert.equal((await git.status(b)).isClean, false);
  await git.restore(b, { paths: ["file"] });
  assert.equal(await files.read(`${b}/file`), "two");
  await git.reset(b, { mode: "hard", target: "HEAD~" });
  assert.equal(await files.read(`${b}/file`), "one");
  await git.createBranch(b, "side");
  await git.checkoutBranch(b, "main");
  await git.deleteBranch(b, "side");
  assert.deepEqual((await git.branches(b)).branches, ["main"]);
});
