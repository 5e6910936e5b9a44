import { randomBytes } from "node:crypto";
import { test } from "node:test";
import * as e2b from "e2b";
import { assert, create, eventually, sh } from "./support.mjs";

test("every way of writing and reading", async (t) => {
  const { files } = await create(t);
  const data = randomBytes(3 << 20);
  const blob = new Blob([data]);
  for (const [content, options] of [[await blob.arrayBuffer()], [blob, { useOctetStream: true }], [blob.stream()], [blob, { gzip: true }]]) {
    assert.deepEqual(await files.write("deep/er/data", content, options), { name: "data", type: "file", path: "/home/user/deep/er/data", metadata: undefined });
    assert(data.equals(await files.read("~/deep/er/data", { format: "bytes" })));
    await files.remove("deep");
  }
  await files.write("/tmp/data", blob);
  for (const format of ["blob", "stream"]) assert(data.equals(await new Response(await files.read("/tmp/data", { format, gzip: true })).bytes()));

  const names = ["a/b é世.txt", "../user/c;d=e", "/tmp/empty"];
  const written = await files.writeFiles(names.map((path, i) => ({ path, data: "x".repeat(2 - i) })));
  assert.deepEqual(written.map(({ path }) => path), ["/home/user/a/b é世.txt", "/home/user/c;d=e", "/tmp/empty"]);
  assert.deepEqual(await Promise.all(names.map((path) => files.read(path))), ["xx", "x", ""]);

  const slashed = ["ends\\", "two\\\\in"];
  assert.deepEqual((await files.write(slashed.map((path) => ({ path, data: "" })))).map(({ name }) => name), slashed);
  assert.equal((await files.write('a"b\\', "")).name, 'a"b\\');

  await assert.rejects(files.read("missing"), e2b.FileNotFoundError);
  await assert.rejects(files.read("a"), e2b.InvalidArgumentError);
  await assert.rejects(files.write("a", blob), e2b.InvalidArgumentError);
  await assert.rejects(files.write([{ path: "twice", data: "" }, { path: "./twice", data: "" }]), e2b.InvalidArgumentError);
  await assert.rejects(files.read("/proc/1/environ", { user: "root" }), /on \/proc/);
  const online = "/sys/devices/system/cpu/online";
  if (await files.exists(online)) await assert.rejects(files.read(online), /on \/sys/); // in a container there may be no /sys
});

test("the user writes anywhere, and owns what is made", async (t) => {
  const sandbox = await create(t);
  await sandbox.files.write("/opt/app/config", "x");
  await sandbox.files.makeDir("/data");
  await sandbox.files.write("secret", "s", { user: "root" });
  assert.equal(await sh(sandbox, "sudo chmod 600 /root/secret; sudo stat -c %U /opt/app /opt/app/config /data /root/secret | xargs"), "user user user root");
  assert.equal(await sandbox.files.read("/root/secret"), "s");
});

test("directories, links and metadata", async (t) => {
  const sandbox = await create(t);
  const { files } = sandbox;
  assert.deepEqual([await files.makeDir("top/b/c"), await files.makeDir("top/b"), await files.exists("top"), await files.exists("none")], [true, false, true, false]);
  assert.deepEqual((await files.write("top/a", "12345", { metadata: { Author: "me" } })).metadata, { author: "me" });
  await assert.rejects(files.makeDir("top/a"), e2b.InvalidArgumentError);
  await sh(sandbox, "cd top; ln -s b link; ln -s nowhere dangling; mkfifo fifo");

  const info = await files.getInfo("top/a");
  assert.partialDeepStrictEqual(info, { name: "a", type: "file", size: 5, mode: 0o644, permissions: "-rw-r--r--", owner: "user", group: "user", metadata: { author: "me" } });
  assert(Math.abs(info.modifiedTime - Date.now()) < 120_000);
  assert.equal(await sh(sandbox, `python3 -c 'import os; print(os.getxattr("top/a", "user.e2b.author"))'`), "b'me'");
  assert.partialDeepStrictEqual(await files.getInfo("top/link"), { type: "symlink", symlinkTarget: "/home/user/top/b", symlinkTargetType: "dir" });
  assert.equal((await files.getInfo("top/dangling")).symlinkTargetType, undefined);
  const listed = async (path, depth) => (await files.list(path, { depth })).map((entry) => entry.path.replace("/home/user/top/", ""));
  assert.deepEqual(await listed("top"), ["a", "b", "dangling", "link"]);
  assert.deepEqual(await listed("top", 5), ["a", "b", "b/c", "dangling", "link"]);
  assert.deepEqual(await listed("top/link"), ["link/c"]);
  await assert.rejects(files.list("top/a"), e2b.InvalidArgumentError);
  await assert.rejects(files.list("none"), e2b.FileNotFoundError);

  assert.partialDeepStrictEqual(await files.rename("top/a", "new/place"), { path: "/home/user/new/place", metadata: { author: "me" } });
  await files.write("new/place", "again");
  assert.equal((await files.getInfo("new/place")).metadata, undefined);
  assert.partialDeepStrictEqual(await files.rename("new", "/tmp/far/away"), { type: "dir", owner: "user" });
  assert.equal(await files.read("/tmp/far/away/place"), "again");
  await assert.rejects(files.rename("new", "other"), e2b.FileNotFoundError);
  await files.remove("top");
  await files.remove("top");
  assert.deepEqual(await files.list("~"), []);
});

test("watches", async (t) => {
  const sandbox = await create(t);
  const { files } = sandbox;
  await files.makeDir("w/old");
  const [flat, deep] = [[], []];
  const handles = [await files.watchDir("w", (event) => flat.push(event)), await files.watchDir("w", (event) => deep.push(event), { recursive: true, includeEntry: true })];
  const text = (events) => events.map(({ type, name }) => `${type} ${name}`);
  await files.write("w/f", "1");
  await files.write("w/f", "22");
  await sh(sandbox, "cd w; chmod 600 f; mv f g; rm g; echo x >old/in; mkdir -p new/sub; touch new/sub/late end");
  await eventually(() => text(deep).includes("create new/sub/late") && text(flat).includes("create end"));
  assert.deepEqual(text(flat).slice(0, 9), ["create f", "write f", "write f", "chmod f", "rename f", "create g", "remove g", "create new", "create end"]);
  assert.equal(deep.find(({ name }) => name === "old/in").entry.path, "/home/user/w/old/in");
  for (const handle of handles) await handle.stop();

  for (let i = 0; i < 100; i++) await (await files.watchDir("w", () => {})).stop(); // more than may be open at once
  await assert.rejects(files.watchDir("none", () => {}), e2b.FileNotFoundError);
  await assert.rejects(files.watchDir("w/end", () => {}), e2b.InvalidArgumentError);
  assert((await new Promise((onExit) => files.watchDir("w", () => {}, { timeoutMs: 1500, onExit }).catch(onExit))) instanceof e2b.TimeoutError);
});

test("signed URLs", async (t) => {
  const [sandbox, other] = [await create(t), await create(t)];
  await other.files.write("page.html", "other");
  const body = new FormData();
  body.append("file", new Blob(["<b>signed</b>"]), "page.html");
  assert.equal((await fetch(await sandbox.uploadUrl(), { method: "POST", body })).status, 200);

  const url = await sandbox.downloadUrl("page.html", { useSignatureExpiration: 600 });
  const page = await fetch(url);
  assert.deepEqual([await page.text(), page.headers.get("content-security-policy")], ["<b>signed</b>", "sandbox"]);
  assert.equal(await (await fetch(url, { headers: { range: "bytes=3-8" } })).text(), "signed");
  assert.equal(await (await fetch(await other.downloadUrl("/home/user/page.html", { user: "root" }))).text(), "other");
  const origin = "http://app.example.com";
  assert.equal((await fetch(url, { headers: { origin } })).headers.get("access-control-allow-origin"), "*");
  for (const [path, allowed] of [["/files", "x-metadata-a"], ["/process.Process/Start", "x-metadata-a"], ["/v2/sandboxes", null], ["/v1/sessions", null]]) {
    const headers = { origin, "access-control-request-method": "POST", "access-control-request-headers": "x-metadata-a" };
    assert.equal((await fetch(new URL(path, url), { method: "OPTIONS", headers })).headers.get("access-control-allow-headers"), allowed, path);
  }
  for (const [refused, options] of [[url.replace("page.html", "else")], [`${url}&username=root`], [url.replace(/&signature_exp.*/, "")], [url, { method: "POST", body }]]) {
    assert.equal((await fetch(refused, options)).status, 401, refused);
  }
  assert.deepEqual(await (await fetch(await sandbox.downloadUrl("page.html", { useSignatureExpiration: -10 }))).json(), { code: 401, message: "signature is already expired" });
});
